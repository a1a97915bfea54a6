BEGIN TRANSACTION;
CREATE TABLE balances (
    user TEXT PRIMARY KEY,
    balance INTEGER NOT NULL CHECK (balance >= 0),
    held INTEGER NOT NULL CHECK (held >= 0),
    -- Regular grants up to this time are in the balance.
    granted_until REAL NOT NULL
);
CREATE TABLE boosts (user TEXT NOT NULL, per_hour REAL NOT NULL, until REAL NOT NULL);
CREATE TABLE dependencies (
    number INTEGER NOT NULL REFERENCES jobs,
    on_number INTEGER NOT NULL REFERENCES jobs,
    on_position INTEGER,
    needs_success INTEGER NOT NULL
);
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
INSERT INTO "jobs" VALUES(1,'ana',NULL,'ended','["guest", "tiny", "counter"]','{"cpu": 1, "memory": 33554432.0}','[]',3024000000.0,1,0,NULL,'[null, null]',1.79835650852965807907e+09);
INSERT INTO "jobs" VALUES(2,'ana',NULL,'running','["guest", "tiny", "counter"]','{"cpu": 1, "memory": 33554432.0}','[]',3024000000.0,1,0,NULL,'[null, null]',1.79835651100906014437e+09);
INSERT INTO "jobs" VALUES(3,'ben',NULL,'waiting','["guest", "wide", "counter"]','{"cpu": 2, "memory": 33554432.0}','[]',3024000000.0,1,0,NULL,'[null, null]',1.79835651197760820396e+09);
CREATE TABLE machines (
    name TEXT PRIMARY KEY,
    capacity TEXT NOT NULL,
    gpu_model TEXT,
    address TEXT NOT NULL,
    -- Why it is drained; NULL if it is not.
    drained TEXT
);
INSERT INTO "machines" VALUES('east','{"cpu": 2, "memory": 24199036928.0}',NULL,'qemu+unix:///session?socket=@HOSTS@/east/run/libvirt/libvirt-sock',NULL);
INSERT INTO "machines" VALUES('west','{"cpu": 2, "memory": 24199036928.0}',NULL,'qemu+unix:///session?socket=@HOSTS@/west/run/libvirt/libvirt-sock','new disk');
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
INSERT INTO "past_use" VALUES(499543,'ana','','','cpu',2.46013236045837402343e+00,1.79835650852965807907e+09,1.79835651098979043961e+09);
INSERT INTO "past_use" VALUES(499543,'ana','','','memory',82548344.0,1.79835650852965807907e+09,1.79835651098979043961e+09);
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
INSERT INTO "runs" VALUES(1,1,0,'east',NULL,1.79835650852965807907e+09,NULL,NULL,1.79835651098979043961e+09,NULL,'stopped',NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,1,0,'east',NULL,1.79835651100906014437e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE server (id TEXT NOT NULL, backend TEXT NOT NULL);
INSERT INTO "server" VALUES('ce0b37fe89fd','libvirt');
CREATE TABLE share_samples (
    time REAL NOT NULL,
    user TEXT NOT NULL,
    share REAL NOT NULL,
    PRIMARY KEY (time, user)
) WITHOUT ROWID;
CREATE TABLE submissions (number INTEGER PRIMARY KEY REFERENCES jobs, content TEXT NOT NULL);
INSERT INTO "submissions" VALUES(2,'{"command": ["guest", "tiny", "counter"], "folder": "/", "environment": {}, "resources": {"cpu": 1, "memory": 33554432.0}, "gpu_models": [], "time_limit": 3024000000.0, "nodes": 1, "name": "running", "user": "ana", "team": null, "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": {"image": "counter.img", "flavour": "tiny", "disk": 8388608.0, "ssh_keys": [], "hostname": "running"}}');
INSERT INTO "submissions" VALUES(3,'{"command": ["guest", "wide", "counter"], "folder": "/", "environment": {}, "resources": {"cpu": 2, "memory": 33554432.0}, "gpu_models": [], "time_limit": 3024000000.0, "nodes": 1, "name": "waiting", "user": "ben", "team": null, "array": null, "after": [], "after_any": [], "retries": 0, "hold": false, "script": null, "output": null, "error": null, "umask": 18, "separate_stderr": false, "slurm_variables": false, "guest": {"image": "counter.img", "flavour": "wide", "disk": 8388608.0, "ssh_keys": [], "hostname": "waiting"}}');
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
INSERT INTO "tasks" VALUES(1,1,NULL,'@ACCOUNT@','cancelled',1.79835650852965807907e+09,1,0,'["east"]','[]',1.79835650852965807907e+09,1.79835651098979043961e+09,1.79835651099388790135e+09,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(2,2,NULL,'@ACCOUNT@','running',1.79835651100906014437e+09,1,0,'["east"]','[]',1.79835651100906014437e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(3,3,NULL,'@ACCOUNT@','queued',1.79835651197760820396e+09,0,0,'[]','[]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    account TEXT NOT NULL,
    read_only INTEGER NOT NULL,
    created REAL NOT NULL
);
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
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
INSERT INTO "sqlite_sequence" VALUES('tasks',3);
COMMIT;
PRAGMA user_version = 2;
