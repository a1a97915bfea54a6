BEGIN TRANSACTION;
CREATE TABLE balances (
    user TEXT PRIMARY KEY,
    balance INTEGER NOT NULL CHECK (balance >= 0),
    held INTEGER NOT NULL CHECK (held >= 0),
    -- Regular grants up to this time are in the balance.
    granted_until REAL NOT NULL
);
INSERT INTO "balances" VALUES('ana',279,20,1.7983198435383048058e+09);
CREATE TABLE boosts (user TEXT NOT NULL, per_hour REAL NOT NULL, until REAL NOT NULL);
INSERT INTO "boosts" VALUES('ana',3.57142857142857169652e-05,32038319843.3769);
CREATE TABLE dependencies (
    number INTEGER NOT NULL REFERENCES jobs,
    on_number INTEGER NOT NULL REFERENCES jobs,
    on_position INTEGER,
    needs_success INTEGER NOT NULL
);
INSERT INTO "dependencies" VALUES(12,10,NULL,1);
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
INSERT INTO "entries" VALUES(1,'ana',1.79831984333160686492e+09,'grant',100,0,NULL,'regular');
INSERT INTO "entries" VALUES(2,'ana',1.79831984333160686492e+09,'hold',-20,20,'6','budget');
INSERT INTO "entries" VALUES(3,'ana',1.79831984333160686492e+09,'charge',0,-1,'6_0','bid of 1 on old');
INSERT INTO "entries" VALUES(4,'ana',1.79831984335889315607e+09,'refund',19,-19,'6','unspent');
INSERT INTO "entries" VALUES(5,'ana',1.79831984336742091174e+09,'grant',500,0,NULL,'by @ACCOUNT@');
INSERT INTO "entries" VALUES(6,'ana',1.79831984337689781191e+09,'charge',-300,0,NULL,'boost for 350000d');
INSERT INTO "entries" VALUES(7,'ana',1.7983198435383048058e+09,'hold',-20,20,'13','budget');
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
);
INSERT INTO "jobs" VALUES(1,'ana','vision','first','["sh", "-c", "echo hello"]','{"cpu": 1.0, "memory": 67108864.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984307560849194e+09);
INSERT INTO "jobs" VALUES(2,'ben',NULL,'sh','["sh", "-c", "exit 3"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984309424757961e+09);
INSERT INTO "jobs" VALUES(3,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984309935402873e+09);
INSERT INTO "jobs" VALUES(4,'ana','vision','sh','["sh", "-c", "sleep 9"]','{"cpu": 1.0}','[]',0.1,1,0,NULL,'[null, null]',1.79831984312711715698e+09);
INSERT INTO "jobs" VALUES(5,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984313861608509e+09);
INSERT INTO "jobs" VALUES(6,'ana',NULL,'pipeline','["/bin/echo", "a", "/bin/echo", "b"]','{}','[]',86400.0,1,0,1,'[null, null]',1.79831984333160686492e+09);
INSERT INTO "jobs" VALUES(7,'dee',NULL,'sh','["sh", "-c", "until [ -e @FOLDER@/go ]; do sleep 0.02; done; exit 5"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984339673733711e+09);
INSERT INTO "jobs" VALUES(8,'ben',NULL,'sh','["sh", "-c", "[ $EVENHAND_JOB_ATTEMPT = 2 ] || sleep 60"]','{"cpu": 1.0}','[]',NULL,1,1,NULL,'[null, null]',1.79831984340671539304e+09);
INSERT INTO "jobs" VALUES(9,'dee',NULL,'sh','["sh", "-c", "echo $WORD"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984342705345153e+09);
INSERT INTO "jobs" VALUES(10,'ana','vision','sh','["sh", "-c", "unused"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984343482470514e+09);
INSERT INTO "jobs" VALUES(11,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,1,'[null, null]',1.79831984343966031075e+09);
INSERT INTO "jobs" VALUES(12,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79831984344875025743e+09);
INSERT INTO "jobs" VALUES(13,'ana',NULL,'pipeline','["/bin/echo", "a", "/bin/echo", "b"]','{}','[]',86400.0,1,0,1,'[null, null]',1.7983198435383048058e+09);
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
INSERT INTO "past_use" VALUES(499533,'ana','vision','','cpu',1.73879384994506835937e-01,1.79831984307560849194e+09,1.79831984325040531162e+09);
INSERT INTO "past_use" VALUES(499533,'ana','vision','','memory',1400272.0,1.79831984307560849194e+09,1.79831984309647417066e+09);
INSERT INTO "past_use" VALUES(499533,'ben','','','cpu',1.71482563018798828125e-02,1.79831984309424757961e+09,1.79831984311139583582e+09);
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
INSERT INTO "pipelines" VALUES(13,'ana',20,'{}',17,1.0,1.7983198435383048058e+09,0.0);
CREATE TABLE runs (
    key INTEGER NOT NULL REFERENCES tasks,
    attempt INTEGER NOT NULL,
    node INTEGER NOT NULL,
    machine TEXT NOT NULL,
    port INTEGER,
    started REAL NOT NULL,
    moving_to TEXT,
    moved REAL,
    ended REAL,
    exit_code INTEGER,
    reason TEXT,
    detail TEXT,
    cpu_seconds REAL,
    peak_memory REAL,
    PRIMARY KEY (key, attempt, node)
) WITHOUT ROWID;
INSERT INTO "runs" VALUES(1,1,0,'box',NULL,1.79831984307560849194e+09,NULL,NULL,1.79831984309647417066e+09,0,NULL,NULL,0.001395,15872000.0);
INSERT INTO "runs" VALUES(2,1,0,'box',NULL,1.79831984309424757961e+09,NULL,NULL,1.79831984311139583582e+09,3,NULL,NULL,0.001062,15888384.0);
INSERT INTO "runs" VALUES(4,1,0,'box',NULL,1.79831984312711715698e+09,NULL,NULL,1.79831984325040531162e+09,143,'timeout',NULL,0.001963,16019456.0);
INSERT INTO "runs" VALUES(5,1,0,'box',NULL,1.79831984313861608509e+09,NULL,NULL,1.79831984315510129933e+09,0,NULL,NULL,0.001194,16003072.0);
INSERT INTO "runs" VALUES(6,1,0,'box',NULL,1798319843.16189,NULL,NULL,1.79831984317513036723e+09,0,NULL,NULL,1.30099999999999985621e-03,16003072.0);
INSERT INTO "runs" VALUES(7,1,0,'old',NULL,1.79831984333160686492e+09,NULL,NULL,1.79831984334346604349e+09,0,NULL,NULL,0.001028,16019456.0);
INSERT INTO "runs" VALUES(8,1,0,'old',NULL,1.79831984334532546995e+09,NULL,NULL,1.79831984335560727118e+09,0,NULL,NULL,9.32999999999999910134e-04,16019456.0);
INSERT INTO "runs" VALUES(9,1,0,'box',NULL,1.79831984339673733711e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(10,1,0,'box',NULL,1.79831984340671539304e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE server (id TEXT NOT NULL, backend TEXT NOT NULL);
INSERT INTO "server" VALUES('61d484be654f','local');
CREATE TABLE share_samples (
    time REAL NOT NULL,
    user TEXT NOT NULL,
    share REAL NOT NULL,
    PRIMARY KEY (time, user)
) WITHOUT ROWID;
CREATE TABLE submissions (number INTEGER PRIMARY KEY REFERENCES jobs, content TEXT NOT NULL);
INSERT INTO "submissions" VALUES(7,'{"command": ["sh", "-c", "until [ -e @FOLDER@/go ]; do sleep 0.02; done; exit 5"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "dee", "team": null, "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(8,'{"command": ["sh", "-c", "[ $EVENHAND_JOB_ATTEMPT = 2 ] || sleep 60"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ben", "team": null, "array": null, "after": [], "after_any": [], "retries": 1, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(9,'{"command": ["sh", "-c", "echo $WORD"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "dee", "team": null, "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(10,'{"command": ["sh", "-c", "unused"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ana", "team": "vision", "array": null, "after": [], "after_any": [], "retries": 0, "hold": true, "script": "#!/bin/sh\necho $SLURM_JOB_ID", "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": true, "guest": null}');
INSERT INTO "submissions" VALUES(11,'{"command": ["sh", "-c", "true"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ana", "team": "vision", "array": "1-3%1", "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(12,'{"command": ["sh", "-c", "true"], "folder": "/", "environment": {"PATH": "/usr/bin:/bin", "WORD": "kept"}, "resources": {"cpu": 1.0}, "gpu_models": [], "time_limit": null, "nodes": 1, "name": null, "user": "ana", "team": "vision", "array": null, "after": ["10"], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
INSERT INTO "submissions" VALUES(13,'{"command": ["/bin/echo", "a", "/bin/echo", "b"], "folder": "/", "environment": {}, "resources": {}, "gpu_models": [], "time_limit": 86400.0, "nodes": 1, "name": "pipeline", "user": "ana", "team": null, "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": null}');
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
    reason TEXT,
    detail TEXT,
    cpu_seconds REAL,
    peak_memory REAL
, stage TEXT);
INSERT INTO "tasks" VALUES(1,1,NULL,'@ACCOUNT@','done',1.79831984307560849194e+09,1,0,'["box"]','[]',1.79831984307560849194e+09,1.79831984309647417066e+09,1.79831984311350250244e+09,0,NULL,NULL,0.001395,15872000.0,NULL);
INSERT INTO "tasks" VALUES(2,2,NULL,'@ACCOUNT@','failed',1.79831984309424757961e+09,1,0,'["box"]','[]',1.79831984309424757961e+09,1.79831984311139583582e+09,1.79831984312711715698e+09,3,NULL,NULL,0.001062,15888384.0,NULL);
INSERT INTO "tasks" VALUES(3,3,NULL,'@ACCOUNT@','cancelled',NULL,0,0,'[]','[]',NULL,1.79831984312210631368e+09,1.79831984312210631368e+09,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(4,4,NULL,'@ACCOUNT@','failed',1.79831984312711715698e+09,1,0,'["box"]','[]',1.79831984312711715698e+09,1.79831984325040531162e+09,1.79831984325424289704e+09,143,'timeout',NULL,0.001963,16019456.0,NULL);
INSERT INTO "tasks" VALUES(5,5,1,'@ACCOUNT@','done',1.79831984313861608509e+09,1,0,'["box"]','[]',1.79831984313861608509e+09,1.79831984315510129933e+09,1798319843.16189,0,NULL,NULL,0.001194,16003072.0,NULL);
INSERT INTO "tasks" VALUES(6,5,2,'@ACCOUNT@','done',1.79831984313861608509e+09,1,0,'["box"]','[]',1798319843.16189,1.79831984317513036723e+09,1.7983198431811246872e+09,0,NULL,NULL,1.30099999999999985621e-03,16003072.0,NULL);
INSERT INTO "tasks" VALUES(7,6,0,'@ACCOUNT@','done',1.79831984333160686492e+09,1,0,'["old"]','[]',1.79831984333160686492e+09,1.79831984334346604349e+09,1.79831984334532546995e+09,0,NULL,NULL,0.001028,16019456.0,'{"command": ["/bin/echo", "a"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(8,6,1,'@ACCOUNT@','done',1.79831984334532546995e+09,1,0,'["old"]','[]',1.79831984334532546995e+09,1.79831984335560727118e+09,1.79831984335889315607e+09,0,NULL,NULL,9.32999999999999910134e-04,16019456.0,'{"command": ["/bin/echo", "b"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(9,7,NULL,'@ACCOUNT@','running',1.79831984339673733711e+09,1,0,'["box"]','[]',1.79831984339673733711e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(10,8,NULL,'@ACCOUNT@','running',1.79831984340671539304e+09,1,0,'["box"]','[]',1.79831984340671539304e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(11,9,NULL,'@ACCOUNT@','queued',1.79831984342705345153e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(12,10,NULL,'@ACCOUNT@','held',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(13,11,1,'@ACCOUNT@','queued',1.79831984343966031075e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(14,11,2,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(15,11,3,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(16,12,NULL,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(17,13,0,'@ACCOUNT@','queued',1.7983198435383048058e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"command": ["/bin/echo", "a"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(18,13,1,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"command": ["/bin/echo", "b"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    account TEXT NOT NULL,
    read_only INTEGER NOT NULL,
    created REAL NOT NULL
);
INSERT INTO "tokens" VALUES(1,X'0E8DD5CBA290FA8548829144ED32E4903EC34A7E4C53672FE15A306B6808AA4D','laptop','@ACCOUNT@',1,1.79831984339108180998e+09);
CREATE UNIQUE INDEX tasks_of_job ON tasks (number, position);
CREATE INDEX unfinished_tasks ON tasks (key) WHERE ended IS NULL;
CREATE INDEX unfinished_of_job ON tasks (number, phase) WHERE ended IS NULL;
CREATE INDEX unfinished_of_account ON tasks (account) WHERE ended IS NULL;
CREATE INDEX running_tasks ON tasks (key) WHERE phase = 'running';
CREATE INDEX open_runs ON runs (machine) WHERE ended IS NULL;
CREATE INDEX dependencies_of ON dependencies (number);
CREATE INDEX dependencies_on ON dependencies (on_number);
CREATE INDEX entries_of_user ON entries (user);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',13);
INSERT INTO "sqlite_sequence" VALUES('tasks',18);
INSERT INTO "sqlite_sequence" VALUES('tokens',1);
COMMIT;
PRAGMA user_version = 3;
