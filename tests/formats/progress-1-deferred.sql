BEGIN TRANSACTION;
CREATE TABLE entries (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
INSERT INTO "entries" VALUES('a14ccd06edfe016bc81131554ce2b41e','{"outputs":[2],"stop_reason":"completed","confidence":null,"calls":1,"tokens":18,"cost":null,"error":null}');
INSERT INTO "entries" VALUES('cache scope','"54610b94f0a948298088d4568d614abb"');
INSERT INTO "entries" VALUES('d6fe88abcd12870e59de0028e0cbc216','{"outputs":[1],"stop_reason":"completed","confidence":null,"calls":1,"tokens":18,"cost":null,"error":null}');
INSERT INTO "entries" VALUES('format','1');
INSERT INTO "entries" VALUES('spent','[0,0,0.0]');
INSERT INTO "entries" VALUES('written/out.jsonl','"602 1798753908627420750"');
COMMIT;
