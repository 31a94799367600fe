PRAGMA user_version=3;
BEGIN TRANSACTION;
CREATE TABLE copies (content TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO "copies" VALUES('-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630',X'3220656C656374726F6E0A33206D756F6E0A312070686F746F6E0A');
CREATE TABLE effects (number INTEGER PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO "effects" VALUES(2,'{"number": 2, "owners": ["1"], "wrote": {"results": "folder"}, "replaced": {}, "unproven": [], "aside": ""}');
INSERT INTO "effects" VALUES(4,'{"number": 4, "owners": ["2"], "wrote": {"results/counts.txt": "-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630"}, "replaced": {}, "unproven": [], "aside": ""}');
INSERT INTO "effects" VALUES(6,'{"number": 6, "owners": ["3"], "wrote": {"results/top.txt": "-1595d621a87ae642bf73fbf9f8515c3402f886d3ed706567467c50d91f57a34b"}, "replaced": {}, "unproven": [], "aside": ""}');
CREATE TABLE files (path BLOB PRIMARY KEY, data TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "files" VALUES(X'64617461','[["d", 493, 0, 0, 0, 0], "folder"]');
INSERT INTO "files" VALUES(X'646174612F7061727469636C65732E747874','[["f", 420, 40, 1798680819780298726, 1798680820911177306, 2165169], "-2648508f9a89af77f462f2acfc3431f69d2f03dc051cb2f0069ecdf8bc24c498"]');
INSERT INTO "files" VALUES(X'726573756C7473','[["d", 493, 0, 0, 0, 0], "folder"]');
INSERT INTO "files" VALUES(X'726573756C74732F636F756E74732E747874','[["f", 420, 27, 1798680821253743647, 1798680821253743647, 2162881], "-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630"]');
INSERT INTO "files" VALUES(X'726573756C74732F746F702E747874','[["f", 420, 7, 1798680821377755745, 1798680821377755745, 2162900], "-1595d621a87ae642bf73fbf9f8515c3402f886d3ed706567467c50d91f57a34b"]');
CREATE TABLE listings (id TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO "listings" VALUES('2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e',X'789C0DC6310E80200C00C0AF1876154B81D6DF9442131307A30C26C6BFEB4DF7B82A5DE643CEBEE9DEAEA9DFDDAD831B2121454FC6422C96B361020351D38061B1C415CC87AA3E2E5AFEFAC44DAB5151404526F77E03C71AE9');
INSERT INTO "listings" VALUES('44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a',X'789CABAE0500017500F9');
INSERT INTO "listings" VALUES('b23ca1b61f00d3b9174cd1036717ffb50cdfe970792ac33237617e241014d9fb',X'789CAB562A4A2D2ECD292956B252504ACBCF49492D52AA050052C20769');
INSERT INTO "listings" VALUES('d22412f6fbbcec12551d1988c2e5c6fb18aa3136fd8c9537991a3b67e9c9da14',X'789C35C9C10AC2300C00D05F19393B6D932E49FD9B2E4D4FC3C1DA8120FEBB78D8F5BD0F1CDECF6D74784ED0F6ADFA01B7E9C287EDE76BF4FB788FFFCFE482E4B9D052D8A2212754B51A1BA12E9839680D6BCE896363719512CC7C4D519A093205F8FE00BE6920FE');
INSERT INTO "listings" VALUES('ce4edc9f43f5b73fe5a830260133be30c8651950dacf252328834e1f20ada638',X'789C05C1510A80200C00D0AB84FF956EB6CD6EA36B7E45411A04D1DD7BEF7597B57BEF6DD6F33E7A9BFAD3DD3AB8118D012D655C326950A00822BA858A200B24F2B2F99252A450894D387B552B3170550642EFBE1F07061A42');
CREATE TABLE published (
        run TEXT NOT NULL, step TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, step)
    );
CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, facts TEXT NOT NULL, prepared INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(1,'195da190-47a9-4aee-8af3-a217aafbf488','{"id": "195da190-47a9-4aee-8af3-a217aafbf488", "started": 1798680820.883043, "reana_yaml": "/tmp/record-v3/serial/reana.yaml", "workspace": "/tmp/record-v3/ws", "backend": "", "workflow": "fa36d35254c8ce8a692af059fa5fb5b2349124fc570f6f184291ca86f46c16ad", "parameters": {"source": "data/particles.txt", "top": 1}, "inputs": {"data": "folder", "data/particles.txt": "-2648508f9a89af77f462f2acfc3431f69d2f03dc051cb2f0069ecdf8bc24c498"}, "overrides": {"top": "1"}, "leave": [], "in_users_folder": false}',1);
CREATE TABLE session_steps (job TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE tries (step TEXT PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO "tries" VALUES('1','{"key": "1", "number": 1, "label": "count (1/2)", "stage": "count", "workdir": null, "recipe": ["6175ea74471b072ab744db9e76f414fea0ab2b01aa706bd5631086efd624b933", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "cluster_data": {}, "job": "b310a1ac-b019-48f4-ba8f-f1db516efcd4", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null, "sight": {"named": {}, "inputs": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e", "unnamed": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "upstream": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "common": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}}');
INSERT INTO "tries" VALUES('2','{"key": "2", "number": 3, "label": "count (2/2)", "stage": "count", "workdir": null, "recipe": ["9573cd815a1707331c30b8b672b975aa87533c8093110b2c4d748ffe0f1883aa", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "cluster_data": {}, "job": "6ade5190-35dd-48e9-b66f-03514f058f81", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null, "sight": {"named": {}, "inputs": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e", "unnamed": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "upstream": "b23ca1b61f00d3b9174cd1036717ffb50cdfe970792ac33237617e241014d9fb", "common": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e"}}');
INSERT INTO "tries" VALUES('3','{"key": "3", "number": 5, "label": "rank", "stage": "rank", "workdir": null, "recipe": ["386f6433e0a7277fb957bae5c2176a44ef595e13d1fe621e02868cc08b56f9a0", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "cluster_data": {}, "job": "93536b82-51e8-41f2-bf41-083d230773ac", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null, "sight": {"named": {}, "inputs": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e", "unnamed": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "upstream": "d22412f6fbbcec12551d1988c2e5c6fb18aa3136fd8c9537991a3b67e9c9da14", "common": "ce4edc9f43f5b73fe5a830260133be30c8651950dacf252328834e1f20ada638"}}');
COMMIT;
