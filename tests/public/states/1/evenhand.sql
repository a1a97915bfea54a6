BEGIN TRANSACTION;
CREATE TABLE balances (
    user TEXT PRIMARY KEY,
    balance INTEGER NOT NULL CHECK (balance >= 0),
    held INTEGER NOT NULL CHECK (held >= 0),
    -- Regular grants up to this time are in the balance.
    granted_until REAL NOT NULL
);
INSERT INTO "balances" VALUES('ana',279,20,1.79826924137283444401e+09);
CREATE TABLE boosts (user TEXT NOT NULL, per_hour REAL NOT NULL, until REAL NOT NULL);
INSERT INTO "boosts" VALUES('ana',3.57142857142857169652e-05,3.20382692412951126091e+10);
CREATE TABLE dependencies (
    number INTEGER NOT NULL REFERENCES jobs,
    on_number INTEGER NOT NULL REFERENCES jobs,
    on_position INTEGER,
    needs_success INTEGER NOT NULL
);
INSERT INTO "dependencies" VALUES(12,10,NULL,1);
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
INSERT INTO "entries" VALUES(1,'ana',1.79826924125312924383e+09,'grant',100,0,NULL,'regular');
INSERT INTO "entries" VALUES(2,'ana',1.79826924125312924383e+09,'hold',-20,20,'6','budget');
INSERT INTO "entries" VALUES(3,'ana',1.79826924125312924383e+09,'charge',0,-1,'6_0','bid of 1 on old');
INSERT INTO "entries" VALUES(4,'ana',1.7982692412736558914e+09,'refund',19,-19,'6','unspent');
INSERT INTO "entries" VALUES(5,'ana',1.79826924128921627997e+09,'grant',500,0,NULL,'by @ACCOUNT@');
INSERT INTO "entries" VALUES(6,'ana',1.79826924129511141778e+09,'charge',-300,0,NULL,'boost for 350000d');
INSERT INTO "entries" VALUES(7,'ana',1.79826924137283444401e+09,'hold',-20,20,'13','budget');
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
INSERT INTO "jobs" VALUES(1,'ana','vision','first','["sh", "-c", "echo hello"]','{"cpu": 1.0, "memory": 67108864.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924112435960773e+09);
INSERT INTO "jobs" VALUES(2,'ben',NULL,'sh','["sh", "-c", "exit 3"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924113224697115e+09);
INSERT INTO "jobs" VALUES(3,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924114108967775e+09);
INSERT INTO "jobs" VALUES(4,'ana','vision','sh','["sh", "-c", "sleep 9"]','{"cpu": 1.0}','[]',0.1,1,0,NULL,'[null, null]',1.79826924116186785693e+09);
INSERT INTO "jobs" VALUES(5,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924116942763335e+09);
INSERT INTO "jobs" VALUES(6,'ana',NULL,'pipeline','["/bin/echo", "a", "/bin/echo", "b"]','{}','[]',86400.0,1,0,1,'[null, null]',1.79826924125312924383e+09);
INSERT INTO "jobs" VALUES(7,'dee',NULL,'sh','["sh", "-c", "until [ -e @FOLDER@/go ]; do sleep 0.02; done; exit 5"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924130437302588e+09);
INSERT INTO "jobs" VALUES(8,'ben',NULL,'sh','["sh", "-c", "[ $EVENHAND_JOB_ATTEMPT = 2 ] || sleep 60"]','{"cpu": 1.0}','[]',NULL,1,1,NULL,'[null, null]',1.79826924130977916721e+09);
INSERT INTO "jobs" VALUES(9,'dee',NULL,'sh','["sh", "-c", "echo $WORD"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924131973743441e+09);
INSERT INTO "jobs" VALUES(10,'ana','vision','sh','["sh", "-c", "unused"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924132325124744e+09);
INSERT INTO "jobs" VALUES(11,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,1,'[null, null]',1.79826924132631015777e+09);
INSERT INTO "jobs" VALUES(12,'ana','vision','sh','["sh", "-c", "true"]','{"cpu": 1.0}','[]',NULL,1,0,NULL,'[null, null]',1.79826924132929849629e+09);
INSERT INTO "jobs" VALUES(13,'ana',NULL,'pipeline','["/bin/echo", "a", "/bin/echo", "b"]','{}','[]',86400.0,1,0,1,'[null, null]',1.79826924137283444401e+09);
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
INSERT INTO "past_use" VALUES(499519,'ana','vision','','cpu',1.6140460968017578125e-01,1.79826924112435960773e+09,1.79826924128048920635e+09);
INSERT INTO "past_use" VALUES(499519,'ana','vision','','memory',1513840.0,1.79826924112435960773e+09,1.79826924114691758154e+09);
INSERT INTO "past_use" VALUES(499519,'ben','','','cpu',1.747226715087890625e-02,1.79826924113224697115e+09,1.79826924114971923827e+09);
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
INSERT INTO "pipelines" VALUES(13,'ana',20,'{}',17,1.0,1.79826924137283444401e+09,0.0);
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
INSERT INTO "runs" VALUES(1,1,0,'box',NULL,1.79826924112435960773e+09,NULL,NULL,1.79826924114691758154e+09,0,NULL,NULL,1.29299999999999987859e-03,15503360.0);
INSERT INTO "runs" VALUES(2,1,0,'box',NULL,1.79826924113224697115e+09,NULL,NULL,1.79826924114971923827e+09,3,NULL,NULL,0.001126,15519744.0);
INSERT INTO "runs" VALUES(4,1,0,'box',NULL,1.79826924116186785693e+09,NULL,NULL,1.79826924128048920635e+09,143,'timeout',NULL,1.9199999999999998318e-03,15822848.0);
INSERT INTO "runs" VALUES(5,1,0,'box',NULL,1.79826924116942763335e+09,NULL,NULL,1.79826924118126797681e+09,0,NULL,NULL,0.000966,15806464.0);
INSERT INTO "runs" VALUES(6,1,0,'box',NULL,1.79826924119049429886e+09,NULL,NULL,1.7982692411988792419e+09,0,NULL,NULL,0.001169,15806464.0);
INSERT INTO "runs" VALUES(7,1,0,'old',NULL,1.79826924125312924383e+09,NULL,NULL,1.79826924126474404336e+09,0,NULL,NULL,0.001084,15806464.0);
INSERT INTO "runs" VALUES(8,1,0,'old',NULL,1.79826924126617813115e+09,NULL,NULL,1.79826924127248764036e+09,0,NULL,NULL,0.001046,15806464.0);
INSERT INTO "runs" VALUES(9,1,0,'box',NULL,1.79826924130437302588e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(10,1,0,'box',NULL,1.79826924130977916721e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE server (id TEXT NOT NULL, backend TEXT NOT NULL);
INSERT INTO "server" VALUES('1aad58b123a8','local');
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
INSERT INTO "tasks" VALUES(1,1,NULL,'@ACCOUNT@','done',1.79826924112435960773e+09,1,0,'["box"]','[]',1.79826924112435960773e+09,1.79826924114691758154e+09,1.79826924115401387211e+09,0,NULL,NULL,1.29299999999999987859e-03,15503360.0,NULL);
INSERT INTO "tasks" VALUES(2,2,NULL,'@ACCOUNT@','failed',1.79826924113224697115e+09,1,0,'["box"]','[]',1.79826924113224697115e+09,1.79826924114971923827e+09,1.79826924115401387211e+09,3,NULL,NULL,0.001126,15519744.0,NULL);
INSERT INTO "tasks" VALUES(3,3,NULL,'@ACCOUNT@','cancelled',NULL,0,0,'[]','[]',NULL,1.79826924115140104288e+09,1.79826924115140104288e+09,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(4,4,NULL,'@ACCOUNT@','failed',1.79826924116186785693e+09,1,0,'["box"]','[]',1.79826924116186785693e+09,1.79826924128048920635e+09,1.79826924128232884404e+09,143,'timeout',NULL,1.9199999999999998318e-03,15822848.0,NULL);
INSERT INTO "tasks" VALUES(5,5,1,'@ACCOUNT@','done',1.79826924116942763335e+09,1,0,'["box"]','[]',1.79826924116942763335e+09,1.79826924118126797681e+09,1.79826924119049429886e+09,0,NULL,NULL,0.000966,15806464.0,NULL);
INSERT INTO "tasks" VALUES(6,5,2,'@ACCOUNT@','done',1.79826924116942763335e+09,1,0,'["box"]','[]',1.79826924119049429886e+09,1.7982692411988792419e+09,1.79826924120037245748e+09,0,NULL,NULL,0.001169,15806464.0,NULL);
INSERT INTO "tasks" VALUES(7,6,0,'@ACCOUNT@','done',1.79826924125312924383e+09,1,0,'["old"]','[]',1.79826924125312924383e+09,1.79826924126474404336e+09,1.79826924126617813115e+09,0,NULL,NULL,0.001084,15806464.0,'{"command": ["/bin/echo", "a"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(8,6,1,'@ACCOUNT@','done',1.79826924126617813115e+09,1,0,'["old"]','[]',1.79826924126617813115e+09,1.79826924127248764036e+09,1.7982692412736558914e+09,0,NULL,NULL,0.001046,15806464.0,'{"command": ["/bin/echo", "b"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(9,7,NULL,'@ACCOUNT@','running',1.79826924130437302588e+09,1,0,'["box"]','[]',1.79826924130437302588e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(10,8,NULL,'@ACCOUNT@','running',1.79826924130977916721e+09,1,0,'["box"]','[]',1.79826924130977916721e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(11,9,NULL,'@ACCOUNT@','queued',1.79826924131973743441e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(12,10,NULL,'@ACCOUNT@','held',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(13,11,1,'@ACCOUNT@','queued',1.79826924132631015777e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(14,11,2,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(15,11,3,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(16,12,NULL,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(17,13,0,'@ACCOUNT@','queued',1.79826924137283444401e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"command": ["/bin/echo", "a"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
INSERT INTO "tasks" VALUES(18,13,1,'@ACCOUNT@','blocked',NULL,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"command": ["/bin/echo", "b"], "work": 1.0, "machine": "old", "cpu": 1.0, "memory": 1073741824.0}');
CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    account TEXT NOT NULL,
    read_only INTEGER NOT NULL,
    created REAL NOT NULL
);
INSERT INTO "tokens" VALUES(1,X'799F3C37024926053F8F7F9D623237E7529A199CFE093119C75B852B00B6BCBF','laptop','@ACCOUNT@',1,1.798269241300901413e+09);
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
PRAGMA user_version = 2;
