PRAGMA user_version=4;
BEGIN TRANSACTION;
CREATE TABLE copies (content TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO "copies" VALUES('-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630',X'3220656C656374726F6E0A33206D756F6E0A312070686F746F6E0A');
CREATE TABLE effects (number INTEGER PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO "effects" VALUES(2,'{"number": 2, "owners": ["1"], "wrote": {"results": "folder"}, "replaced": {}, "unproven": [], "aside": ""}');
INSERT INTO "effects" VALUES(4,'{"number": 4, "owners": ["2"], "wrote": {"results/counts.txt": "-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630"}, "replaced": {}, "unproven": [], "aside": ""}');
INSERT INTO "effects" VALUES(6,'{"number": 6, "owners": ["3"], "wrote": {"results/top.txt": "-1595d621a87ae642bf73fbf9f8515c3402f886d3ed706567467c50d91f57a34b"}, "replaced": {}, "unproven": [], "aside": ""}');
CREATE TABLE files (path BLOB PRIMARY KEY, data TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "files" VALUES(X'64617461','[["d", 493, 0, 0, 0, 0], "folder"]');
INSERT INTO "files" VALUES(X'646174612F7061727469636C65732E747874','[["f", 420, 40, 1798682146913693376, 1798683801885464358, 2163041], "-2648508f9a89af77f462f2acfc3431f69d2f03dc051cb2f0069ecdf8bc24c498"]');
INSERT INTO "files" VALUES(X'726573756C7473','[["d", 493, 0, 0, 0, 0], "folder"]');
INSERT INTO "files" VALUES(X'726573756C74732F636F756E74732E747874','[["f", 420, 27, 1798683802506884681, 1798683802506884681, 2163077], "-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630"]');
INSERT INTO "files" VALUES(X'726573756C74732F746F702E747874','[["f", 420, 7, 1798683802893664813, 1798683802893664813, 2162779], "-1595d621a87ae642bf73fbf9f8515c3402f886d3ed706567467c50d91f57a34b"]');
CREATE TABLE listings (id TEXT PRIMARY KEY, data BLOB NOT NULL, below TEXT);
INSERT INTO "listings" VALUES('44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a',X'7801ABAE0500017500F9',NULL);
INSERT INTO "listings" VALUES('d699445a47529328e4376ea47e493a5b611f28e9e7bdb9fb42e756b1161655be',X'78011DCC3B0AC3300C00D0AB04CDFD38B2E248BD8D2C595008B4A41E0A21776F9AED4D6F03D7AEF7B7AEFD694BFBDCFAB7C363802B16E2297188B268CC7350C140B5B04C798C228E91B25B9A46AB075391661E5C0DC948182EC359FFB3782DDE56D87F12E2202D','44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a');
INSERT INTO "listings" VALUES('f08b1f68b16f346449e970c71c6ff948be5727558e91ea5a96e2e1823bda9660',X'7801AB562A4A2D2ECD292956B252504ACBCF49492D52AA050052C20769','44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a');
INSERT INTO "listings" VALUES('e7ee4ce9543d67f2adbce0cc4d7875a511c18b4f6e7293839fbfb973ae865835',X'780105C1510A80200C00D0AB84FF956EB6CD6EA36B7E45411A04D1DD7BEF7597B57BEF6DD6F33E7A9BFAD3DD3AB8118D012D655C326950A00822BA858A200B24F2B2F99252A450894D387B552B3170550642EFBE1F07061A42','f08b1f68b16f346449e970c71c6ff948be5727558e91ea5a96e2e1823bda9660');
CREATE TABLE published (
        run TEXT NOT NULL, step TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, step)
    );
CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, facts TEXT NOT NULL, prepared INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(1,'a1f3bb3c-2084-4ac3-a8eb-3e674efa9d52','{"id": "a1f3bb3c-2084-4ac3-a8eb-3e674efa9d52", "started": 1798683801.84005, "reana_yaml": "/home/user/job-controller/workflows/serial/reana.yaml", "workspace": "/home/user/v4", "backend": "", "workflow": "fa36d35254c8ce8a692af059fa5fb5b2349124fc570f6f184291ca86f46c16ad", "parameters": {"source": "data/particles.txt", "top": 1}, "inputs": {"data": "folder", "data/particles.txt": "-2648508f9a89af77f462f2acfc3431f69d2f03dc051cb2f0069ecdf8bc24c498"}, "overrides": {"top": "1"}, "leave": [], "outputs": ["results/top.txt"], "in_users_folder": false}',1);
CREATE TABLE session_steps (job TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE tries (step TEXT PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO "tries" VALUES('1','{"key": "1", "number": 1, "label": "count (1/2)", "stage": "count", "workdir": null, "recipe": ["cf49710c1174ec356ef5154bfe87608d1863c1309ae879567ba4be90bdb8a375", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "cluster_data": {}, "job": "4aecdf4f-503f-4a42-80db-04b981828621", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null, "sight": {"named": {}, "given": "d699445a47529328e4376ea47e493a5b611f28e9e7bdb9fb42e756b1161655be", "upstream": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}}');
INSERT INTO "tries" VALUES('2','{"key": "2", "number": 3, "label": "count (2/2)", "stage": "count", "workdir": null, "recipe": ["dc53df0b447cd9750901d10606160b34c5d404cc7d2e25ef639b3fed42428143", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "cluster_data": {}, "job": "b0281ffa-6e5e-4b05-bc76-8200590327e5", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null, "sight": {"named": {}, "given": "d699445a47529328e4376ea47e493a5b611f28e9e7bdb9fb42e756b1161655be", "upstream": "f08b1f68b16f346449e970c71c6ff948be5727558e91ea5a96e2e1823bda9660"}}');
INSERT INTO "tries" VALUES('3','{"key": "3", "number": 5, "label": "rank", "stage": "rank", "workdir": null, "recipe": ["5ed51c29931e3b1d3a452ac356d99a8bf349a204ac24051fe098475de1aac7b4", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "cluster_data": {}, "job": "3433c446-f5fb-4322-b178-27cc750a9ba1", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null, "sight": {"named": {}, "given": "d699445a47529328e4376ea47e493a5b611f28e9e7bdb9fb42e756b1161655be", "upstream": "e7ee4ce9543d67f2adbce0cc4d7875a511c18b4f6e7293839fbfb973ae865835"}}');
COMMIT;
