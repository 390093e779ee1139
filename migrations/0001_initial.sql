-- One schema serves Postgres and SQLite: flags and times (Unix milliseconds) are BIGINT, documents are JSON in TEXT.
-- For SQLite the store rewrites the two types that it lacks, the serial key and the byte string.

-- A live replica keeps raising its beat.
CREATE TABLE replicas (
    id       TEXT PRIMARY KEY,
    beat     BIGINT NOT NULL,
    draining BIGINT NOT NULL DEFAULT 0
);

-- Webhook deliveries that were stored, so that a repeat is dropped.
CREATE TABLE deliveries (
    id          TEXT PRIMARY KEY,
    received_at BIGINT NOT NULL
);
CREATE INDEX deliveries_by_age ON deliveries (received_at);

-- Everything that is still to be done. A row is deleted in the transaction that records its outcome.
CREATE TABLE work (
    id         BIGSERIAL PRIMARY KEY,
    queue      TEXT NOT NULL,
    lane       TEXT NOT NULL,
    pull       TEXT NOT NULL,
    command    BIGINT,
    priority   BIGINT NOT NULL,
    pin        TEXT,
    host       TEXT,
    due_at     BIGINT NOT NULL,
    not_before BIGINT NOT NULL,
    owner      TEXT,
    attempt    BIGINT NOT NULL DEFAULT 0,
    cancelled  BIGINT NOT NULL DEFAULT 0,
    task       TEXT NOT NULL
);
CREATE INDEX work_in_order ON work (queue, priority, id) WHERE owner IS NULL;
CREATE INDEX work_by_lane ON work (lane, id);
CREATE INDEX work_by_pull ON work (pull, queue);
CREATE INDEX work_by_owner ON work (owner) WHERE owner IS NOT NULL;
CREATE UNIQUE INDEX work_one_owner_per_lane ON work (lane) WHERE owner IS NOT NULL;

-- Named times: when applies were switched off, and until when each host's rate limit lasts.
CREATE TABLE marks (
    name TEXT PRIMARY KEY,
    at   BIGINT NOT NULL
);

-- Also the row to lock while a repository's project locks change.
CREATE TABLE repos (
    id           TEXT PRIMARY KEY,
    -- The first pull request that was seen being opened. Every later one should have been heard of.
    first_opened BIGINT
);

CREATE TABLE pulls (
    id         TEXT PRIMARY KEY,
    repo       TEXT NOT NULL,
    open       BIGINT NOT NULL DEFAULT 0,
    touched_at BIGINT NOT NULL,
    document   TEXT
);
CREATE INDEX pulls_open ON pulls (repo) WHERE open = 1;
CREATE INDEX pulls_closed ON pulls (touched_at) WHERE open = 0;

CREATE TABLE commands (
    id           BIGSERIAL PRIMARY KEY,
    pull         TEXT NOT NULL,
    state        TEXT NOT NULL,
    pin          TEXT,
    created_at   BIGINT NOT NULL,
    finished_at  BIGINT,
    published_at BIGINT,
    published_as BIGINT,
    document     TEXT NOT NULL
);
CREATE INDEX commands_by_pull ON commands (pull, state, id);
CREATE INDEX commands_unfinished ON commands (id) WHERE state <> 'done';
CREATE INDEX commands_pinned ON commands (pin) WHERE pin IS NOT NULL;

CREATE TABLE runs (
    id          TEXT PRIMARY KEY,
    command     BIGINT NOT NULL REFERENCES commands (id) ON DELETE CASCADE,
    pull        TEXT NOT NULL,
    project     TEXT NOT NULL,
    position    BIGINT NOT NULL,
    wave        BIGINT NOT NULL,
    state       TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    started_at  BIGINT,
    finished_at BIGINT,
    job         TEXT NOT NULL,
    result      TEXT,
    -- What a reviewer would have seen of a plan; kept apart from the large result.
    shown       TEXT
);
CREATE INDEX runs_by_command ON runs (command, state, wave);
CREATE INDEX runs_by_project ON runs (pull, project);

-- Where each project of a pull request stands.
CREATE TABLE projects (
    pull     TEXT NOT NULL,
    project  TEXT NOT NULL,
    bundle   TEXT,
    document TEXT NOT NULL,
    PRIMARY KEY (pull, project)
);

-- The holder of a project lock, and the pull requests in line for it, in the order of id.
CREATE TABLE claims (
    id       BIGSERIAL PRIMARY KEY,
    repo     TEXT NOT NULL,
    resource TEXT NOT NULL,
    pull     TEXT NOT NULL,
    hold     TEXT,
    since    BIGINT NOT NULL,
    claimant TEXT NOT NULL,
    UNIQUE (repo, resource, pull)
);
CREATE UNIQUE INDEX claims_one_holder ON claims (repo, resource) WHERE hold IS NOT NULL;
CREATE INDEX claims_by_pull ON claims (pull);
CREATE INDEX claims_by_name ON claims (resource);
CREATE INDEX claims_waiting ON claims (repo, resource) WHERE hold IS NULL;

-- A plan with what its apply needs, compressed and encrypted. NULL data lies in object storage.
CREATE TABLE bundles (
    id         TEXT PRIMARY KEY,
    run        TEXT NOT NULL,
    pull       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    data       BYTEA
);

-- Terraform state that has no other home, compressed and encrypted. Nothing deletes it.
CREATE TABLE states (
    pull     TEXT NOT NULL,
    name     TEXT NOT NULL,
    saved_at BIGINT NOT NULL,
    data     BYTEA NOT NULL,
    PRIMARY KEY (pull, name)
);

-- An empty chunk ends a log.
CREATE TABLE logs (
    id         BIGSERIAL PRIMARY KEY,
    log        TEXT NOT NULL,
    written_at BIGINT NOT NULL,
    chunk      BYTEA NOT NULL
);
CREATE INDEX logs_in_order ON logs (log, id);
CREATE INDEX logs_by_age ON logs (written_at);

-- Signed-in browsers and unused admin links, by a digest of their token.
CREATE TABLE sessions (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    document   TEXT NOT NULL
);

-- Who did what. It is also each project's and pull request's history, and nothing deletes it.
CREATE TABLE audit (
    id       BIGSERIAL PRIMARY KEY,
    repo     TEXT,
    pull     TEXT,
    project  TEXT,
    actor    TEXT NOT NULL,
    action   TEXT NOT NULL,
    -- Names a deed that may be reported several times.
    once     TEXT UNIQUE,
    document TEXT NOT NULL
);
CREATE INDEX audit_by_repo ON audit (repo, id);
CREATE INDEX audit_by_pull ON audit (pull, id);
CREATE INDEX audit_by_project ON audit (project, repo, id);
CREATE INDEX audit_by_actor ON audit (actor, id);
CREATE INDEX audit_by_action ON audit (action, id);
CREATE INDEX audit_by_action_and_actor ON audit (action, actor, id);
CREATE INDEX audit_by_action_and_repo ON audit (action, repo, id);

-- What each project last ran with. Versions look like `|Terraform 1.9.8|hashicorp/aws 6.2.0|`.
CREATE TABLE estate (
    repo     TEXT NOT NULL,
    project  TEXT NOT NULL,
    versions TEXT NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (repo, project)
);
CREATE INDEX estate_by_versions ON estate (versions, repo);

-- The latest drift check of each project on each ref. Concern is 0 for drift, and higher for what matters less.
CREATE TABLE drift (
    repo     TEXT NOT NULL,
    ref      TEXT NOT NULL,
    project  TEXT NOT NULL,
    concern  BIGINT NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (repo, project, ref)
);
CREATE INDEX drift_by_concern ON drift (concern, repo, project, ref);

CREATE TABLE remediations (
    id         TEXT PRIMARY KEY,
    repo       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    document   TEXT NOT NULL
);
CREATE INDEX remediations_by_repo ON remediations (repo, created_at);

-- The pod that a run takes place in, until its outcome is recorded. The ticket and the key are digests.
CREATE TABLE pods (
    id      TEXT PRIMARY KEY,
    run     TEXT NOT NULL UNIQUE REFERENCES runs (id) ON DELETE CASCADE,
    pull    TEXT NOT NULL,
    ticket  TEXT NOT NULL,
    own_key TEXT,
    -- What it is to run, compressed and encrypted.
    errand  BYTEA,
    beat    BIGINT NOT NULL DEFAULT 0,
    logged  BIGINT NOT NULL DEFAULT 0,
    stop    BIGINT NOT NULL DEFAULT 0
);
