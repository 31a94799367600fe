PRAGMA user_version=2;
BEGIN TRANSACTION;
CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, facts TEXT NOT NULL, prepared INTEGER NOT NULL
    );
INSERT INTO runs VALUES(1,'27d2eb85-40a9-45c7-a481-a7c6ea2a62da','{"id": "27d2eb85-40a9-45c7-a481-a7c6ea2a62da", "started": 1798290589.423071, "reana_yaml": "/home/user/s/reana.yaml", "workspace": "/home/user/sw", "backend": "", "workflow": "fa36d35254c8ce8a692af059fa5fb5b2349124fc570f6f184291ca86f46c16ad", "parameters": {"source": "data/particles.txt", "top": 1}, "inputs": {"data": "folder", "data/particles.txt": "-2648508f9a89af77f462f2acfc3431f69d2f03dc051cb2f0069ecdf8bc24c498"}, "overrides": {"top": "1"}}',1);
CREATE TABLE published (
        run TEXT NOT NULL, step TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run, step)
    );
CREATE TABLE tries (step TEXT PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO tries VALUES('1','{"key": "1", "number": 1, "label": "count (1/2)", "stage": "count", "workdir": null, "recipe": ["54c757ba3e1caea61f4165c48b1c8be2a36904b0c77fecd0821ee82f9f7d613c", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "sight": {"named": {}, "inputs": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e", "unnamed": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "upstream": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "common": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}, "job": "e48f9db0-ed1b-42ff-87c9-0de6696738bf", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null}');
INSERT INTO tries VALUES('2','{"key": "2", "number": 3, "label": "count (2/2)", "stage": "count", "workdir": null, "recipe": ["ec3bc06fdde9b926f736b8b919965f6c5425379fc7276d9d5d968d01228c1bcc", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "sight": {"named": {}, "inputs": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e", "unnamed": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "upstream": "b23ca1b61f00d3b9174cd1036717ffb50cdfe970792ac33237617e241014d9fb", "common": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e"}, "job": "42d48eca-0e36-4ce0-ae99-201c84a68117", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null}');
INSERT INTO tries VALUES('3','{"key": "3", "number": 5, "label": "rank", "stage": "rank", "workdir": null, "recipe": ["082ae16f50de0b9608eb2ac849dabbac6eac9c866ceea09f39ba31046b1516e5", "30201044632de30608d26687c0d9f14f061b7c49f56d806daa20d2707a792819", "38f39ca2fdac6baf41b4b4e416238ea4d342102b36f7d4a88f1fb38f70e55871"], "sight": {"named": {}, "inputs": "2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e", "unnamed": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a", "upstream": "d22412f6fbbcec12551d1988c2e5c6fb18aa3136fd8c9537991a3b67e9c9da14", "common": "ce4edc9f43f5b73fe5a830260133be30c8651950dacf252328834e1f20ada638"}, "job": "c510d95f-56c0-4e76-bc22-e2f5fe36c808", "previous_job": "", "is_open": false, "is_adopted": false, "void": "", "published": null}');
CREATE TABLE effects (number INTEGER PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO effects VALUES(2,'{"number": 2, "owners": ["1"], "wrote": {"results": "folder"}, "replaced": {}, "aside": ""}');
INSERT INTO effects VALUES(4,'{"number": 4, "owners": ["2"], "wrote": {"results/counts.txt": "-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630"}, "replaced": {}, "aside": ""}');
INSERT INTO effects VALUES(6,'{"number": 6, "owners": ["3"], "wrote": {"results/top.txt": "-1595d621a87ae642bf73fbf9f8515c3402f886d3ed706567467c50d91f57a34b"}, "replaced": {}, "aside": ""}');
CREATE TABLE listings (id TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO listings VALUES('2f0c94d3bc7675d57bfbd66d2c386297c01e4929c57ddd3ad6ede2d1ad996d8e',X'789c0dc6310e80200c00c0af1876154b81d6df9442131307a30c26c6bfeb4df7b82a5de643cebee9deaea9dfddad831b2121454fc6422c96b361020351d38061b1c415cc87aa3e2e5afefac44dab5151404526f77e03c71ae9');
INSERT INTO listings VALUES('44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a',X'789cabae0500017500f9');
INSERT INTO listings VALUES('b23ca1b61f00d3b9174cd1036717ffb50cdfe970792ac33237617e241014d9fb',X'789cab562a4a2d2ecd292956b252504acbcf49492d52aa050052c20769');
INSERT INTO listings VALUES('d22412f6fbbcec12551d1988c2e5c6fb18aa3136fd8c9537991a3b67e9c9da14',X'789c35c9c10ac2300c00d05f19393b6d932e49fd9b2e4d4fc3c1da8120febb78d8f5bd0f1cdecf6d74784ed0f6adfa01b7e9c287ede76bf4fb788fffcfe482e4b9d052d8a2212754b51a1ba12e9839680d6bce896363719512cc7c4d519a093205f8fe00be6920fe');
INSERT INTO listings VALUES('ce4edc9f43f5b73fe5a830260133be30c8651950dacf252328834e1f20ada638',X'789c05c1510a80200c00d0ab84ff956eb6cd6ea36b7e45411a04d1dd7bef7597b57bef6dd6f33e7a9bfad3dd3ab8118d012d655c326950a00822ba858a200b24f2b2f99252a450894d387b552b3170550642efbe1f07061a42');
CREATE TABLE files (path BLOB PRIMARY KEY, data TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO files VALUES(X'64617461','[["d", 493, 0, 0, 0, 0], "folder"]');
INSERT INTO files VALUES(X'646174612f7061727469636c65732e747874','[["f", 420, 40, 1798290588891859192, 1798290589431781503, 2220247], "-2648508f9a89af77f462f2acfc3431f69d2f03dc051cb2f0069ecdf8bc24c498"]');
INSERT INTO files VALUES(X'726573756c7473','[["d", 493, 0, 0, 0, 0], "folder"]');
INSERT INTO files VALUES(X'726573756c74732f636f756e74732e747874','[["f", 420, 27, 1798290589542759116, 1798290589542759116, 2220326], "-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630"]');
INSERT INTO files VALUES(X'726573756c74732f746f702e747874','[["f", 420, 7, 1798290589619938535, 1798290589619938535, 2220126], "-1595d621a87ae642bf73fbf9f8515c3402f886d3ed706567467c50d91f57a34b"]');
CREATE TABLE copies (content TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO copies VALUES('-3e723e9a35a6c1c264288cd1f328529608d0b99461f67e87a0cceb417fc72630',X'3220656c656374726f6e0a33206d756f6e0a312070686f746f6e0a');
CREATE TABLE session_steps (job TEXT PRIMARY KEY, data TEXT NOT NULL);
COMMIT;
