PRAGMA user_version=1;
BEGIN TRANSACTION;
CREATE TABLE published (
        run TEXT NOT NULL, step TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, step)
    );
CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, facts TEXT NOT NULL, prepared INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(1,'29330a19-d9fe-4513-be67-707add58fc05','{"id": "29330a19-d9fe-4513-be67-707add58fc05", "started": 1798221118.2431731, "reana_yaml": "/home/user/analysis/reana.yaml", "workspace": "/lab/workspaces/run", "backend": "", "workflow": "a66f5eb5ddfbe322cc9025ea0ed9dc093f2380dce03b9d1efebb5b1f23fc360a", "parameters": {"x": 1}, "inputs": {"input": "-06e9d52c1720fca412803e3b07c4b228ff113e303f4c7ab94665319d832bbfb7", "doomed": "-73cb3858a687a8494ca3323053016282f3dad39d42cf62ca4e79dda2aac7d9ac"}}',1);
COMMIT;
