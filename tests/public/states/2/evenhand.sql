BEGIN TRANSACTION;
CREATE TABLE balances (
    user TEXT PRIMARY KEY,
    balance INTEGER NOT NULL CHECK (balance >= 0),
    held INTEGER NOT NULL CHECK (held >= 0),
    -- Regular grants up to this time are in the balance.
    granted_until REAL NOT NULL
);
INSERT INTO "balances" VALUES('ana',279,20,1.79836674376584577557e+09);
CREATE TABLE boosts (user TEXT NOT NULL, per_hour REAL NOT NULL, until REAL NOT NULL);
INSERT INTO "boosts" VALUES('ana',3.57142857142857169652e-05,3.20383667435867729189e+10);
CREATE TABLE dependencies (
    number INTEGER NOT NULL REFERENCES jobs,
    on_number INTEGER NOT NULL REFERENCES jobs,
    on_position INTEGER,
    needs_success INTEGER NOT NULL
, is_broken INTEGER NOT NULL DEFAULT 0);
INSERT INTO "dependencies" VALUES(12,10,NULL,1,0);
CREATE TABLE engine_memory (name TEXT PRIMARY KEY, rows TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "engine_memory" VALUES('evicting','[]');
INSERT INTO "engine_memory" VALUES('evictions','[]');
INSERT INTO "engine_memory" VALUES('jumps','[]');
INSERT INTO "engine_memory" VALUES('machine_rests','[]');
INSERT INTO "engine_memory" VALUES('move_retries','[]');
INSERT INTO "engine_memory" VALUES('next_round','[[-Infinity]]');
INSERT INTO "engine_memory" VALUES('quota_rests','[]');
INSERT INTO "engine_memory" VALUES('reclaim_retries','[]');
INSERT INTO "engine_memory" VALUES('reservations','[]');
INSERT INTO "engine_memory" VALUES('resources','[["cpu", 1000000000], ["memory", 1000000], ["gpu", 1000000000]]');
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL REFERENCES balances,
    time REAL NOT NULL,
    kind TEXT NOT NULL,
    change INTEGER NOT NULL,
    held_change INTEGER NOT NULL,
    job TEXT,
    note TEXT NOT NULL
);
INSERT INTO "entries" VALUES(1,'ana',1798366743.53164,'grant',100,0,NULL,'regular');
INSERT INTO "entries" VALUES(2,'ana',1798366743.53164,'hold',-20,20,'6','budget');
INSERT INTO "entries" VALUES(3,'ana',1798366743.53164,'charge',0,-1,'6_0','bid of 1 on old');
INSERT INTO "entries" VALUES(4,'ana',1.7983667435711755753e+09,'refund',19,-19,'6','unspent');
INSERT INTO "entries" VALUES(5,'ana',1.79836674357868933678e+09,'grant',500,0,NULL,'by @ACCOUNT@');
INSERT INTO "entries" VALUES(6,'ana',1.79836674358677244185e+09,'charge',-300,0,NULL,'boost for 350000d');
INSERT INTO "entries" VALUES(7,'ana',1.79836674376584577557e+09,'hold',-20,20,'13','budget');
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    team TEXT,
    name TEXT NOT NULL,
    command TEXT NOT NULL,
    resources TEXT NOT NULL,
    gpu_models TEXT NOT NULL,
    time_limit REAL,
    nodes INTEGER NOT NULL,
    retries INTEGER NOT NULL,
    at_once INTEGER,
    files TEXT NOT NULL,
    submitted REAL NOT NULL
, placer TEXT, command_is_cut INTEGER NOT NULL DEFAULT 0);
INSERT INTO "jobs" VALUES(1,'ana','vision','first','["sh", "-c", "echo hello"]','{"cpu": 1.0, "memory": 67108864.0}','[]',NULL,1,0,NULL,'[null, null]',1.79836674328965854642e+09,NULL,0);
INSERT INTO "jobs" VALUES(2,'ben',NULL,'sh','["sh", "-c", "exit 3"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79836674330210304255e+09,NULL,0);
INSERT INTO "jobs" VALUES(3,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79836674332062625885e+09,NULL,0);
INSERT INTO "jobs" VALUES(4,'ana','vision','sh','["sh", "-c", "sleep 9"]','{"cpu": 1.0}','[]',0.1,1,0,NULL,'[null, null]',1.79836674334598135946e+09,NULL,0);
INSERT INTO "jobs" VALUES(5,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79836674335381340979e+09,NULL,0);
INSERT INTO "jobs" VALUES(6,'ana',NULL,'pipeline','["/bin/echo", "a", "/bin/echo", "b"]','{}','[]',86400.0,1,0,1,'[null, null]',1798366743.53164,'market',0);
INSERT INTO "jobs" VALUES(7,'dee',NULL,'sh','["sh", "-c", "until [ -e @FOLDER@/go ]; do sleep 0.02; done; exit 5"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79836674360104227065e+09,NULL,0);
INSERT INTO "jobs" VALUES(8,'ben',NULL,'sh','["sh", "-c", "[ $EVENHAND_JOB_ATTEMPT = 2 ] || sleep 60"]','{"cpu": 1.0}','[]',NULL,1,1,NULL,'[null, null]',1.79836674361792469029e+09,NULL,0);
INSERT INTO "jobs" VALUES(9,'dee',NULL,'sh','["sh", "-c", "echo $WORD"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.7983667436408390999e+09,NULL,0);
INSERT INTO "jobs" VALUES(10,'ana','vision','sh','["sh", "-c", "unused"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79836674364725255959e+09,NULL,0);
INSERT INTO "jobs" VALUES(11,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,1,'[null, null]',1.79836674365754485126e+09,NULL,0);
INSERT INTO "jobs" VALUES(12,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79836674366551518442e+09,NULL,0);
INSERT INTO "jobs" VALUES(13,'ana',NULL,'pipeline','["/bin/echo", "a", "/bin/echo", "b"]','{}','[]',86400.0,1,0,1,'[null, null]',1.79836674376584577557e+09,'market',0);
CREATE TABLE journal (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    number INTEGER NOT NULL REFERENCES jobs,
    first INTEGER,
    last INTEGER,
    count INTEGER NOT NULL,
    event TEXT NOT NULL,
    phase TEXT NOT NULL,
    asked TEXT,
    outcome TEXT,
    cause TEXT,
    -- The account that caused it; NULL for the server.
    by TEXT,
    note TEXT
);
INSERT INTO "journal" VALUES(1,1.79836674328965854642e+09,1,NULL,NULL,1,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(2,1.79836674328965854642e+09,1,NULL,NULL,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(3,1.79836674328965854642e+09,1,NULL,NULL,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on box.');
INSERT INTO "journal" VALUES(4,1.79836674330210304255e+09,2,NULL,NULL,1,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(5,1.79836674330210304255e+09,2,NULL,NULL,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(6,1.79836674330210304255e+09,2,NULL,NULL,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on box.');
INSERT INTO "journal" VALUES(7,1.79836674332062625885e+09,3,NULL,NULL,1,'submit_held','held',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(8,1.798366743332542181e+09,1,NULL,NULL,1,'succeed','ended',NULL,'done',NULL,NULL,'Its exit code was 0.');
INSERT INTO "journal" VALUES(9,1.79836674333880782122e+09,3,NULL,NULL,1,'cancel','ended',NULL,'cancelled',NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(10,1.79836674333880782122e+09,2,NULL,NULL,1,'fail','ended',NULL,'failed',NULL,NULL,'Its exit code was 3.');
INSERT INTO "journal" VALUES(11,1.79836674334598135946e+09,4,NULL,NULL,1,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(12,1.79836674334598135946e+09,4,NULL,NULL,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(13,1.79836674334598135946e+09,4,NULL,NULL,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on box.');
INSERT INTO "journal" VALUES(14,1.79836674335381340979e+09,5,1,2,2,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(15,1.79836674335381340979e+09,5,1,2,2,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(16,1.79836674335381340979e+09,5,1,1,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on box.');
INSERT INTO "journal" VALUES(17,1.79836674336545300481e+09,5,1,1,1,'succeed','ended',NULL,'done',NULL,NULL,'Its exit code was 0.');
INSERT INTO "journal" VALUES(18,1.79836674336545300481e+09,5,2,2,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on box.');
INSERT INTO "journal" VALUES(19,1.79836674337831091885e+09,5,2,2,1,'succeed','ended',NULL,'done',NULL,NULL,'Its exit code was 0.');
INSERT INTO "journal" VALUES(20,1.79836674346122908597e+09,4,NULL,NULL,1,'fail','ended',NULL,'failed','timeout',NULL,'Its exit code was 143.');
INSERT INTO "journal" VALUES(21,1798366743.53164,6,0,1,2,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(22,1798366743.53164,6,0,0,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(23,1798366743.53164,6,0,0,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on old.');
INSERT INTO "journal" VALUES(24,1.7983667435587768554e+09,6,0,0,1,'succeed','ended',NULL,'done',NULL,NULL,'Its exit code was 0.');
INSERT INTO "journal" VALUES(25,1.7983667435587768554e+09,6,1,1,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(26,1.7983667435587768554e+09,6,1,1,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on old.');
INSERT INTO "journal" VALUES(27,1.7983667435711755753e+09,6,1,1,1,'succeed','ended',NULL,'done',NULL,NULL,'Its exit code was 0.');
INSERT INTO "journal" VALUES(28,1.79836674360104227065e+09,7,NULL,NULL,1,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(29,1.79836674360104227065e+09,7,NULL,NULL,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(30,1.79836674360104227065e+09,7,NULL,NULL,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on box.');
INSERT INTO "journal" VALUES(31,1.79836674361792469029e+09,8,NULL,NULL,1,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(32,1.79836674361792469029e+09,8,NULL,NULL,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(33,1.79836674361792469029e+09,8,NULL,NULL,1,'start','running',NULL,NULL,NULL,NULL,'Attempt 1, on box.');
INSERT INTO "journal" VALUES(34,1.7983667436408390999e+09,9,NULL,NULL,1,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(35,1.7983667436408390999e+09,9,NULL,NULL,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(36,1.79836674364725255959e+09,10,NULL,NULL,1,'submit_held','held',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(37,1.79836674365754485126e+09,11,1,3,3,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(38,1.79836674365754485126e+09,11,1,1,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "journal" VALUES(39,1.79836674366551518442e+09,12,NULL,NULL,1,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(40,1.79836674376584577557e+09,13,0,1,2,'submit','blocked',NULL,NULL,NULL,'@ACCOUNT@',NULL);
INSERT INTO "journal" VALUES(41,1.79836674376584577557e+09,13,0,0,1,'queue','queued',NULL,NULL,NULL,NULL,NULL);
CREATE TABLE long_commands (number INTEGER PRIMARY KEY REFERENCES jobs, command TEXT NOT NULL);
CREATE TABLE machines (
    name TEXT PRIMARY KEY,
    capacity TEXT NOT NULL,
    gpu_model TEXT,
    address TEXT NOT NULL,
    -- Why it is drained; NULL if it is not.
    drained TEXT
);
INSERT INTO "machines" VALUES('box','{"cpu": 2.0, "memory": 4294967296.0}',NULL,'127.0.0.1','new disk');
INSERT INTO "machines" VALUES('old','{"cpu": 1.0, "memory": 2147483648.0}',NULL,'127.0.0.1','new disk');
CREATE TABLE open_jobs (
    number INTEGER PRIMARY KEY REFERENCES jobs,
    account TEXT NOT NULL,
    -- Of its submission.
    bytes INTEGER NOT NULL,
    new INTEGER NOT NULL,
    blocked INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0,
    queued INTEGER NOT NULL DEFAULT 0,
    running INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "open_jobs" VALUES(7,'@ACCOUNT@',484,0,0,0,0,1);
INSERT INTO "open_jobs" VALUES(8,'@ACCOUNT@',464,0,0,0,0,1);
INSERT INTO "open_jobs" VALUES(9,'@ACCOUNT@',433,0,0,0,1,0);
INSERT INTO "open_jobs" VALUES(10,'@ACCOUNT@',458,0,0,1,0,0);
INSERT INTO "open_jobs" VALUES(11,'@ACCOUNT@',434,0,2,0,1,0);
INSERT INTO "open_jobs" VALUES(12,'@ACCOUNT@',431,0,1,0,0,0);
INSERT INTO "open_jobs" VALUES(13,'@ACCOUNT@',404,0,1,0,1,0);
CREATE TABLE past_use (
    hour INTEGER NOT NULL,
    user TEXT NOT NULL,
    team TEXT NOT NULL,
    gpu_model TEXT NOT NULL,
    resource TEXT NOT NULL,
    amount_seconds REAL NOT NULL,
    first REAL NOT NULL,
    last REAL NOT NULL,
    PRIMARY KEY (hour, user, team, gpu_model, resource)
) WITHOUT ROWID;
INSERT INTO "past_use" VALUES(499546,'ana','vision','','cpu',1.6163730621337890625e-01,1.79836674328965854642e+09,1.79836674345935797689e+09);
INSERT INTO "past_use" VALUES(499546,'ana','vision','','memory',1771376.0,1.79836674328965854642e+09,1.79836674331605410577e+09);
INSERT INTO "past_use" VALUES(499546,'ben','','','cpu',2.806854248046875e-02,1.79836674330210304255e+09,1.79836674333017158509e+09);
CREATE TABLE pipelines (
    number INTEGER PRIMARY KEY REFERENCES jobs,
    user TEXT NOT NULL,
    unspent INTEGER NOT NULL CHECK (unspent >= 0),
    bids TEXT NOT NULL DEFAULT '{}',
    -- The running stage, its estimated work left at a time, and its work per second since.
    stage_key INTEGER,
    work_left REAL,
    updated REAL,
    rate REAL
);
INSERT INTO "pipelines" VALUES(13,'ana',20,'{}',17,1.0,1.79836674376584577557e+09,0.0);
CREATE TABLE receipts (
    id INTEGER PRIMARY KEY,
    account TEXT NOT NULL,
    key TEXT NOT NULL,
    time REAL NOT NULL,
    digest BLOB NOT NULL,
    reply TEXT NOT NULL,
    UNIQUE (account, key)
);
INSERT INTO "receipts" VALUES(1,'@ACCOUNT@','18f515064f49f6a7-0a7d649b033c62c0',1.79836674328965854642e+09,X'8E20540AC862DAC0DD40D4F8CABD202B200C33DF445018569BF0A3A420CEAC0D','{"ids": ["1"]}');
INSERT INTO "receipts" VALUES(2,'@ACCOUNT@','18f515065e1c6b19-43935a8e3afb8f3a',1.79836674330210304255e+09,X'E2C165739DD1A726E086125F9A85FB8C7AB9C12BF92772B55DF7F63F67366AC1','{"ids": ["2"]}');
INSERT INTO "receipts" VALUES(3,'@ACCOUNT@','18f515065f1e5820-39b21589eadd6eeb',1.79836674332062625885e+09,X'50EECBECCD109774525DCDB9C7C6057611F21D82A6852667981E502650DDA40E','{"ids": ["3"]}');
INSERT INTO "receipts" VALUES(4,'@ACCOUNT@','18f5150660da525b-f4ac43d83f69b7f4',1.79836674334598135946e+09,X'3E767285EDB9FC6A6B06E8BB273279A466E0EFCBFA8CB01C7A8900E81D9BAABD','{"ids": ["4"]}');
INSERT INTO "receipts" VALUES(5,'@ACCOUNT@','18f515066150da67-7cae103b7541f450',1.79836674335381340979e+09,X'43A1C96B06A03068C0E7FFA9DCE891620432488D2794EEE01DA51C4DEE152BB8','{"ids": ["5"]}');
INSERT INTO "receipts" VALUES(6,'@ACCOUNT@','18f515066ead5226-3231d96754e0d851',1.79836674357868933678e+09,X'D6653807248A1DA0AF0D1FF0B02D40862174B6A8B7A15409CC8E894F9FAB56C0','{"user": "ana", "enabled": true, "balance": 599, "held": 0, "entries": [{"time": 1798366743.53164, "kind": "grant", "change": 100, "held_change": 0, "job": null, "note": "regular"}, {"time": 1798366743.53164, "kind": "hold", "change": -20, "held_change": 20, "job": "6", "note": "budget"}, {"time": 1798366743.53164, "kind": "charge", "change": 0, "held_change": -1, "job": "6_0", "note": "bid of 1 on old"}, {"time": 1798366743.5711756, "kind": "refund", "change": 19, "held_change": -19, "job": "6", "note": "unspent"}, {"time": 1798366743.5786893, "kind": "grant", "change": 500, "held_change": 0, "job": null, "note": "by @ACCOUNT@"}]}');
INSERT INTO "receipts" VALUES(7,'@ACCOUNT@','18f515066f1964f0-c37e11819f5352d5',1.79836674358677244185e+09,X'873C06EA4D6C7B182BB254617E29A5EB3197080323527CF16F411198304887B3','{"factor": 1.0000021428556123, "until": 32038366743.586773, "balance": 299}');
INSERT INTO "receipts" VALUES(8,'@ACCOUNT@','18f51506700a715f-70d83634237dca89',1.79836674360104227065e+09,X'A7F0100691C47045993C391738FD575CD4A5EE6B3641109B4020E779BF017540','{"ids": ["7"]}');
INSERT INTO "receipts" VALUES(9,'@ACCOUNT@','18f5150670ffbfaa-4cc7a3dbb5751c1c',1.79836674361792469029e+09,X'5002FC332A6A10B98B521371920B0BCD8D280A55289BDC2D18693405F0D8C072','{"ids": ["8"]}');
INSERT INTO "receipts" VALUES(10,'@ACCOUNT@','18f515067271df83-62af555fae5603db',1.7983667436408390999e+09,X'6D74ECB09B5BEB64DA37E8960EB3DA54DECCDDEE7DCDB8C45BCF4DD1740A881C','{"ids": ["9"]}');
INSERT INTO "receipts" VALUES(11,'@ACCOUNT@','18f5150672cba039-772d68091e5d2587',1.79836674364725255959e+09,X'43405ABB25058E19FE953D197359A008281E7639D125712E7F1BB2191C1124B2','{"ids": ["10"]}');
INSERT INTO "receipts" VALUES(12,'@ACCOUNT@','18f515067350333e-b3359d2b87013811',1.79836674365754485126e+09,X'97E177CDBE25F496470211C7DE89897E997143AE5BC69AE3E233EA615B341C17','{"ids": ["11"]}');
INSERT INTO "receipts" VALUES(13,'@ACCOUNT@','18f5150673dc3edc-dd24aefe50b6b89b',1.79836674366551518442e+09,X'DF79329C0CCE5165E4D72876F4B8738EE4B53F647A5CD96461EF31F0426FF95F','{"ids": ["12"]}');
CREATE TABLE "runs" (
    key INTEGER NOT NULL REFERENCES tasks,
    attempt INTEGER NOT NULL,
    node INTEGER NOT NULL,
    machine TEXT NOT NULL,
    port INTEGER,
    started REAL NOT NULL,
    step INTEGER NOT NULL DEFAULT 0,
    moving_to TEXT,
    moved REAL,
    is_restored INTEGER NOT NULL DEFAULT 0,
    ended REAL,
    exit_code INTEGER,
    reason TEXT,
    detail TEXT,
    cpu_seconds REAL,
    peak_memory REAL,
    PRIMARY KEY (key, attempt, step, node)
) WITHOUT ROWID;
INSERT INTO "runs" VALUES(1,1,0,'box',NULL,1.79836674328965854642e+09,0,NULL,NULL,0,1.79836674331605410577e+09,0,NULL,NULL,0.001762,18264064.0);
INSERT INTO "runs" VALUES(2,1,0,'box',NULL,1.79836674330210304255e+09,0,NULL,NULL,0,1.79836674333017158509e+09,3,NULL,NULL,1.57199999999999982976e-03,18116608.0);
INSERT INTO "runs" VALUES(4,1,0,'box',NULL,1.79836674334598135946e+09,0,NULL,NULL,0,1.79836674345935797689e+09,143,'timeout',NULL,2.96399999999999962108e-03,18247680.0);
INSERT INTO "runs" VALUES(5,1,0,'box',NULL,1.79836674335381340979e+09,0,NULL,NULL,0,1.79836674336420273773e+09,0,NULL,NULL,0.001472,18264064.0);
INSERT INTO "runs" VALUES(6,1,0,'box',NULL,1.79836674336545300481e+09,0,NULL,NULL,0,1.79836674337692880632e+09,0,NULL,NULL,0.001498,18264064.0);
INSERT INTO "runs" VALUES(7,1,0,'old',NULL,1798366743.53164,0,NULL,NULL,0,1.79836674355740880966e+09,0,NULL,NULL,1.55599999999999987453e-03,18399232.0);
INSERT INTO "runs" VALUES(8,1,0,'old',NULL,1.7983667435587768554e+09,0,NULL,NULL,0,1.79836674356984734532e+09,0,NULL,NULL,1.2569999999999998709e-03,18399232.0);
INSERT INTO "runs" VALUES(9,1,0,'box',NULL,1.79836674360104227065e+09,0,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(10,1,0,'box',NULL,1.79836674361792469029e+09,0,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE server (id TEXT NOT NULL, backend TEXT NOT NULL);
INSERT INTO "server" VALUES('7bd57aa7f084','local');
CREATE TABLE share_samples (
    time REAL NOT NULL,
    user TEXT NOT NULL,
    share REAL NOT NULL,
    PRIMARY KEY (time, user)
) WITHOUT ROWID;
CREATE TABLE stages (key INTEGER PRIMARY KEY REFERENCES tasks, content TEXT NOT NULL);
INSERT INTO "stages" VALUES(7,'{"command": ["/bin/echo", "a"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "stages" VALUES(8,'{"command": ["/bin/echo", "b"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "stages" VALUES(17,'{"command": ["/bin/echo", "a"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "stages" VALUES(18,'{"command": ["/bin/echo", "b"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
CREATE TABLE submissions (number INTEGER PRIMARY KEY REFERENCES jobs, content TEXT NOT NULL);
INSERT INTO "submissions" VALUES(7,'{"command": ["sh", "-c", "until [ -e @FOLDER@/go ]; do sleep 0.02; done; exit 5"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "dee", "team": null, "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(8,'{"command": ["sh", "-c", "[ $EVENHAND_JOB_ATTEMPT = 2 ] || sleep 60"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ben", "team": null, "array": null, "after": [], "after_any": [], "retries": 1, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(9,'{"command": ["sh", "-c", "echo $WORD"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "dee", "team": null, "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(10,'{"command": ["sh", "-c", "unused"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ana", "team": "vision", "array": null, "after": [], "after_any": [], "retries": 0, "hold": true, "script": "#!/bin/sh\necho $SLURM_JOB_ID", "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": true, "guest": null}');
INSERT INTO "submissions" VALUES(11,'{"command": ["sh", "-c", "true"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ana", "team": "vision", "array": "1-3%1", "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(12,'{"command": ["sh", "-c", "true"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ana", "team": "vision", "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(13,'{"command": ["/bin/echo", "a", "/bin/echo", "b"], "folder": "/", "environment": {}, "resources": {}, "gpu_models": [], "time_limit": 86400.0, "nodes": 1, "name": "pipeline", "user": "ana", "team": null, "array": "0-1", "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
CREATE TABLE tasks (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    number INTEGER NOT NULL REFERENCES jobs,
    position INTEGER,
    account TEXT NOT NULL,
    phase TEXT NOT NULL,
    queued REAL,
    attempt INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    machines TEXT NOT NULL DEFAULT '[]',
    devices TEXT NOT NULL DEFAULT '[]',
    started REAL,
    ended REAL,
    -- When the engine let go of it, which can be long after it ended.
    released REAL,
    exit_code INTEGER,
    cause TEXT,
    detail TEXT,
    cpu_seconds REAL,
    peak_memory REAL
, asked TEXT, outcome TEXT, own_command TEXT, own_resources TEXT);
INSERT INTO "tasks" VALUES(1,1,NULL,'@ACCOUNT@','ended',1.79836674328965854642e+09,1,0,'["box"]','[]',1.79836674328965854642e+09,1.79836674331605410577e+09,1.798366743332542181e+09,0,NULL,NULL,0.001762,18264064.0,NULL,'done',NULL,NULL);
INSERT INTO "tasks" VALUES(2,2,NULL,'@ACCOUNT@','ended',1.79836674330210304255e+09,1,0,'["box"]','[]',1.79836674330210304255e+09,1.79836674333017158509e+09,1.79836674333880782122e+09,3,NULL,NULL,1.57199999999999982976e-03,18116608.0,NULL,'failed',NULL,NULL);
INSERT INTO "tasks" VALUES(3,3,NULL,'@ACCOUNT@','ended',NULL,0,0,'[]','[]',NULL,1.79836674333880782122e+09,1.79836674333880782122e+09,NULL,NULL,NULL,NULL,NULL,NULL,'cancelled',NULL,NULL);
INSERT INTO "tasks" VALUES(4,4,NULL,'@ACCOUNT@','ended',1.79836674334598135946e+09,1,0,'["box"]','[]',1.79836674334598135946e+09,1.79836674345935797689e+09,1.79836674346122908597e+09,143,'timeout',NULL,2.96399999999999962108e-03,18247680.0,NULL,'failed',NULL,NULL);
INSERT INTO "tasks" VALUES(5,5,1,'@ACCOUNT@','ended',1.79836674335381340979e+09,1,0,'["box"]','[]',1.79836674335381340979e+09,1.79836674336420273773e+09,1.79836674336545300481e+09,0,NULL,NULL,0.001472,18264064.0,NULL,'done',NULL,NULL);
INSERT INTO "tasks" VALUES(6,5,2,'@ACCOUNT@','ended',1.79836674335381340979e+09,1,0,'["box"]','[]',1.79836674336545300481e+09,1.79836674337692880632e+09,1.79836674337831091885e+09,0,NULL,NULL,0.001498,18264064.0,NULL,'done',NULL,NULL);
INSERT INTO "tasks" VALUES(7,6,0,'@ACCOUNT@','ended',1798366743.53164,1,0,'["old"]','[]',1798366743.53164,1.79836674355740880966e+09,1.7983667435587768554e+09,0,NULL,NULL,1.55599999999999987453e-03,18399232.0,NULL,'done','["/bin/echo", "a"]','{"memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(8,6,1,'@ACCOUNT@','ended',1.7983667435587768554e+09,1,0,'["old"]','[]',1.7983667435587768554e+09,1.79836674356984734532e+09,1.7983667435711755753e+09,0,NULL,NULL,1.2569999999999998709e-03,18399232.0,NULL,'done','["/bin/echo", "b"]','{"memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(9,7,NULL,'@ACCOUNT@','running',1.79836674360104227065e+09,1,0,'["box"]','[]',1.79836674360104227065e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(10,8,NULL,'@ACCOUNT@','running',1.79836674361792469029e+09,1,0,'["box"]','[]',1.79836674361792469029e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(11,9,NULL,'@ACCOUNT@','queued',1.7983667436408390999e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(12,10,NULL,'@ACCOUNT@','held',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(13,11,1,'@ACCOUNT@','queued',1.79836674365754485126e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(14,11,2,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(15,11,3,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(16,12,NULL,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(17,13,0,'@ACCOUNT@','queued',1.79836674376584577557e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'["/bin/echo", "a"]','{"memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(18,13,1,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'["/bin/echo", "b"]','{"memory": 1073741824.0}');
CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    account TEXT NOT NULL,
    read_only INTEGER NOT NULL,
    created REAL NOT NULL
, expires REAL);
INSERT INTO "tokens" VALUES(1,X'52526ADDB9765448D38FD0413BACDF63EEA0059CDE5B82B012B6209EB3A904C5','laptop','@ACCOUNT@',1,1.79836674359244251247e+09,NULL);
CREATE UNIQUE INDEX tasks_of_job ON tasks (number, position);
CREATE INDEX unfinished_tasks ON tasks (key) WHERE ended IS NULL;
CREATE INDEX unfinished_of_job ON tasks (number, phase) WHERE ended IS NULL;
CREATE INDEX running_tasks ON tasks (key) WHERE phase = 'running';
CREATE INDEX entries_of_user ON entries (user);
CREATE INDEX unsuccessful_tasks ON tasks (number) WHERE outcome != 'done';
CREATE INDEX dependencies_of ON dependencies (number, is_broken);
CREATE INDEX dependencies_on ON dependencies (on_number, on_position, is_broken, needs_success);
CREATE INDEX open_runs ON runs (machine) WHERE ended IS NULL;
CREATE INDEX journal_of_job ON journal (number);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',13);
INSERT INTO "sqlite_sequence" VALUES('tasks',18);
INSERT INTO "sqlite_sequence" VALUES('tokens',1);
COMMIT;
PRAGMA user_version = 4;
