BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'question-answer-08f2daf5');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE thoughts_accounts (
	study VARCHAR(200) NOT NULL, 
	calls DOUBLE NOT NULL, 
	tokens DOUBLE NOT NULL, 
	dollars DOUBLE NOT NULL, 
	counted_calls DOUBLE NOT NULL, 
	counted_tokens DOUBLE NOT NULL, 
	PRIMARY KEY (study)
);
INSERT INTO "thoughts_accounts" VALUES('question-answer-08f2daf5',246.0,11468.0,0.0,587.0,27360.0);
CREATE TABLE thoughts_stages (
	study VARCHAR(200) NOT NULL, 
	name VARCHAR(200) NOT NULL, 
	result TEXT, 
	worker VARCHAR(32), 
	heartbeat DATETIME, 
	PRIMARY KEY (study, name)
);
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','identity','{"format":1,"title":"question -> answer","digests":{"data":"3492d32aa992","labelled states":"4f53cda18c2b","task":"c38b9596e38a","program":"70eaf7cf7192","model":"4d29d771a729","metric":"427bf9e30ae6","options":"db5c1204f564"}}','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:42.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','run','"6056a698bacb492e9cf17204530c1da6"','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:42.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','edition','"44136fa355b3"','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:48.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','study/44136fa355b3','true','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:48.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','trial/44136fa355b3/44136fa355b3','{"number":0,"point":{},"pruned":false,"in_space":true,"evaluation":{"score":{"mean":0.42857142857142855,"low":0.1582198552514697,"high":0.7495416354723428,"n":7},"metric":"score","measures":{},"calls":21.0,"tokens":981.1428571428571,"cost":null,"calls_by_model":{"scripted/sums":21.0},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"582eb8640971","inputs":{"question":"21 + 5 + 7"},"outputs":{"answer":38},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"5bd87f0d47cf","inputs":{"question":"12 + 5 + 7"},"outputs":{"answer":31},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"71b8969d53ad","inputs":{"question":"15 + 2 + 7"},"outputs":{"answer":24},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"aa46d6f3f085","inputs":{"question":"30 + 5 + 7"},"outputs":{"answer":48},"score":0.0,"metric":"score","measures":{},"calls":26,"tokens":1196,"cost":null,"calls_by_role":{"answerer":1,"evaluator":10,"generator":15},"calls_by_model":{"scripted/sums":26},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"c58556a2fe8f","inputs":{"question":"27 + 8 + 7"},"outputs":{"answer":45},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"d1d38b7514d2","inputs":{"question":"29 + 3 + 4"},"outputs":{"answer":36},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"f2142ed63be5","inputs":{"question":"22 + 7 + 1"},"outputs":{"answer":30},"score":1.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]}}','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:48.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','trial/44136fa355b3/84ea41c163a4','{"number":1,"point":{"strategy":"beam","branching":3,"temperature":0.8,"max_depth":4,"beam_width":2,"threshold":null},"pruned":false,"in_space":true,"evaluation":{"score":{"mean":0.42857142857142855,"low":0.1582198552514697,"high":0.7495416354723428,"n":7},"metric":"score","measures":{},"calls":21.0,"tokens":981.1428571428571,"cost":null,"calls_by_model":{"scripted/sums":21.0},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"582eb8640971","inputs":{"question":"21 + 5 + 7"},"outputs":{"answer":38},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"5bd87f0d47cf","inputs":{"question":"12 + 5 + 7"},"outputs":{"answer":31},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"71b8969d53ad","inputs":{"question":"15 + 2 + 7"},"outputs":{"answer":24},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"aa46d6f3f085","inputs":{"question":"30 + 5 + 7"},"outputs":{"answer":48},"score":0.0,"metric":"score","measures":{},"calls":26,"tokens":1196,"cost":null,"calls_by_role":{"answerer":1,"evaluator":10,"generator":15},"calls_by_model":{"scripted/sums":26},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"c58556a2fe8f","inputs":{"question":"27 + 8 + 7"},"outputs":{"answer":45},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"d1d38b7514d2","inputs":{"question":"29 + 3 + 4"},"outputs":{"answer":36},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"f2142ed63be5","inputs":{"question":"22 + 7 + 1"},"outputs":{"answer":30},"score":1.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]}}','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:49.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','closed/44136fa355b3/2/8e19653fa765','[[{"number":0,"point":{},"pruned":false,"in_space":true,"evaluation":{"score":{"mean":0.42857142857142855,"low":0.1582198552514697,"high":0.7495416354723428,"n":7},"metric":"score","measures":{},"calls":21.0,"tokens":981.1428571428571,"cost":null,"calls_by_model":{"scripted/sums":21.0},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"582eb8640971","inputs":{"question":"21 + 5 + 7"},"outputs":{"answer":38},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"5bd87f0d47cf","inputs":{"question":"12 + 5 + 7"},"outputs":{"answer":31},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"71b8969d53ad","inputs":{"question":"15 + 2 + 7"},"outputs":{"answer":24},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"aa46d6f3f085","inputs":{"question":"30 + 5 + 7"},"outputs":{"answer":48},"score":0.0,"metric":"score","measures":{},"calls":26,"tokens":1196,"cost":null,"calls_by_role":{"answerer":1,"evaluator":10,"generator":15},"calls_by_model":{"scripted/sums":26},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"c58556a2fe8f","inputs":{"question":"27 + 8 + 7"},"outputs":{"answer":45},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"d1d38b7514d2","inputs":{"question":"29 + 3 + 4"},"outputs":{"answer":36},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"f2142ed63be5","inputs":{"question":"22 + 7 + 1"},"outputs":{"answer":30},"score":1.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]}},{"number":1,"point":{"strategy":"beam","branching":3,"temperature":0.8,"max_depth":4,"beam_width":2,"threshold":null},"pruned":false,"in_space":true,"evaluation":{"score":{"mean":0.42857142857142855,"low":0.1582198552514697,"high":0.7495416354723428,"n":7},"metric":"score","measures":{},"calls":21.0,"tokens":981.1428571428571,"cost":null,"calls_by_model":{"scripted/sums":21.0},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"582eb8640971","inputs":{"question":"21 + 5 + 7"},"outputs":{"answer":38},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"5bd87f0d47cf","inputs":{"question":"12 + 5 + 7"},"outputs":{"answer":31},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"71b8969d53ad","inputs":{"question":"15 + 2 + 7"},"outputs":{"answer":24},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"aa46d6f3f085","inputs":{"question":"30 + 5 + 7"},"outputs":{"answer":48},"score":0.0,"metric":"score","measures":{},"calls":26,"tokens":1196,"cost":null,"calls_by_role":{"answerer":1,"evaluator":10,"generator":15},"calls_by_model":{"scripted/sums":26},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"c58556a2fe8f","inputs":{"question":"27 + 8 + 7"},"outputs":{"answer":45},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"d1d38b7514d2","inputs":{"question":"29 + 3 + 4"},"outputs":{"answer":36},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"f2142ed63be5","inputs":{"question":"22 + 7 + 1"},"outputs":{"answer":30},"score":1.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]}}],false]','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:49.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','report/25aaa7327309','{"test":{"untuned":{"score":{"mean":0.0,"low":0.0,"high":0.4898908364545973,"n":4},"metric":"score","measures":{},"calls":23.75,"tokens":1106.0,"cost":null,"calls_by_model":{"scripted/sums":23.75},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"2504f6e792ea","inputs":{"question":"26 + 6 + 4"},"outputs":{"answer":41},"score":0.0,"metric":"score","measures":{},"calls":24,"tokens":1120,"cost":null,"calls_by_role":{"answerer":1,"evaluator":8,"generator":15},"calls_by_model":{"scripted/sums":24},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"55c27f03db28","inputs":{"question":"32 + 9 + 4"},"outputs":{"answer":50},"score":0.0,"metric":"score","measures":{},"calls":23,"tokens":1076,"cost":null,"calls_by_role":{"answerer":1,"evaluator":7,"generator":15},"calls_by_model":{"scripted/sums":23},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"e3093a22b716","inputs":{"question":"31 + 7 + 1"},"outputs":{"answer":43},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"fe06d0b6851f","inputs":{"question":"28 + 1 + 1"},"outputs":{"answer":32},"score":0.0,"metric":"score","measures":{},"calls":23,"tokens":1076,"cost":null,"calls_by_role":{"answerer":1,"evaluator":7,"generator":15},"calls_by_model":{"scripted/sums":23},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]},"tuned":{"score":{"mean":0.0,"low":0.0,"high":0.4898908364545973,"n":4},"metric":"score","measures":{},"calls":23.75,"tokens":1106.0,"cost":null,"calls_by_model":{"scripted/sums":23.75},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"2504f6e792ea","inputs":{"question":"26 + 6 + 4"},"outputs":{"answer":41},"score":0.0,"metric":"score","measures":{},"calls":24,"tokens":1120,"cost":null,"calls_by_role":{"answerer":1,"evaluator":8,"generator":15},"calls_by_model":{"scripted/sums":24},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"55c27f03db28","inputs":{"question":"32 + 9 + 4"},"outputs":{"answer":50},"score":0.0,"metric":"score","measures":{},"calls":23,"tokens":1076,"cost":null,"calls_by_role":{"answerer":1,"evaluator":7,"generator":15},"calls_by_model":{"scripted/sums":23},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"e3093a22b716","inputs":{"question":"31 + 7 + 1"},"outputs":{"answer":43},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"fe06d0b6851f","inputs":{"question":"28 + 1 + 1"},"outputs":{"answer":32},"score":0.0,"metric":"score","measures":{},"calls":23,"tokens":1076,"cost":null,"calls_by_role":{"answerer":1,"evaluator":7,"generator":15},"calls_by_model":{"scripted/sums":23},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]}},"roles":{"generator":{"prompt":"untuned","note":"that was asked for","instructions":["Given the fields `question`, produce the fields `answer`.\nWrite the next step only.","Given the fields `question`, produce the fields `answer`.\nWrite the next step only."],"demos":[0,0],"train_states":0,"sources":{},"rollouts":0,"on_problems":false,"test_states":0,"shared_states":0,"before":null,"after":null,"gain":null,"passed_over":null,"depths_before":[],"depths_after":[],"reliability":{}},"evaluator":{"prompt":"untuned","note":"that was asked for","instructions":["Given the fields `question`, produce the fields `answer`.\nJudge whether the candidate step is correct and can lead to a solution.","Given the fields `question`, produce the fields `answer`.\nJudge whether the candidate step is correct and can lead to a solution."],"demos":[0,0],"train_states":0,"sources":{},"rollouts":0,"on_problems":false,"test_states":0,"shared_states":0,"before":null,"after":null,"gain":null,"passed_over":null,"depths_before":[],"depths_after":[],"reliability":{}},"answerer":{"prompt":"untuned","note":"that was asked for","instructions":["Given the fields `question`, produce the fields `answer`.\nGive the final answer from the work shown.","Given the fields `question`, produce the fields `answer`.\nGive the final answer from the work shown."],"demos":[0,0],"train_states":0,"sources":{},"rollouts":0,"on_problems":false,"test_states":0,"shared_states":0,"before":null,"after":null,"gain":null,"passed_over":null,"depths_before":[],"depths_after":[],"reliability":{}}},"settings":{},"trials":[{"number":0,"point":{},"pruned":false,"in_space":true,"evaluation":{"score":{"mean":0.42857142857142855,"low":0.1582198552514697,"high":0.7495416354723428,"n":7},"metric":"score","measures":{},"calls":21.0,"tokens":981.1428571428571,"cost":null,"calls_by_model":{"scripted/sums":21.0},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"582eb8640971","inputs":{"question":"21 + 5 + 7"},"outputs":{"answer":38},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"5bd87f0d47cf","inputs":{"question":"12 + 5 + 7"},"outputs":{"answer":31},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"71b8969d53ad","inputs":{"question":"15 + 2 + 7"},"outputs":{"answer":24},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"aa46d6f3f085","inputs":{"question":"30 + 5 + 7"},"outputs":{"answer":48},"score":0.0,"metric":"score","measures":{},"calls":26,"tokens":1196,"cost":null,"calls_by_role":{"answerer":1,"evaluator":10,"generator":15},"calls_by_model":{"scripted/sums":26},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"c58556a2fe8f","inputs":{"question":"27 + 8 + 7"},"outputs":{"answer":45},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"d1d38b7514d2","inputs":{"question":"29 + 3 + 4"},"outputs":{"answer":36},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"f2142ed63be5","inputs":{"question":"22 + 7 + 1"},"outputs":{"answer":30},"score":1.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]}},{"number":1,"point":{"strategy":"beam","branching":3,"temperature":0.8,"max_depth":4,"beam_width":2,"threshold":null},"pruned":false,"in_space":true,"evaluation":{"score":{"mean":0.42857142857142855,"low":0.1582198552514697,"high":0.7495416354723428,"n":7},"metric":"score","measures":{},"calls":21.0,"tokens":981.1428571428571,"cost":null,"calls_by_model":{"scripted/sums":21.0},"judge_calls":0.0,"bad_replies":0.0,"by_code":[],"results":[{"problem_id":"582eb8640971","inputs":{"question":"21 + 5 + 7"},"outputs":{"answer":38},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"5bd87f0d47cf","inputs":{"question":"12 + 5 + 7"},"outputs":{"answer":31},"score":0.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"71b8969d53ad","inputs":{"question":"15 + 2 + 7"},"outputs":{"answer":24},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"aa46d6f3f085","inputs":{"question":"30 + 5 + 7"},"outputs":{"answer":48},"score":0.0,"metric":"score","measures":{},"calls":26,"tokens":1196,"cost":null,"calls_by_role":{"answerer":1,"evaluator":10,"generator":15},"calls_by_model":{"scripted/sums":26},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"c58556a2fe8f","inputs":{"question":"27 + 8 + 7"},"outputs":{"answer":45},"score":0.0,"metric":"score","measures":{},"calls":25,"tokens":1152,"cost":null,"calls_by_role":{"answerer":1,"evaluator":9,"generator":15},"calls_by_model":{"scripted/sums":25},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"d1d38b7514d2","inputs":{"question":"29 + 3 + 4"},"outputs":{"answer":36},"score":1.0,"metric":"score","measures":{},"calls":15,"tokens":712,"cost":null,"calls_by_role":{"answerer":1,"evaluator":2,"generator":12},"calls_by_model":{"scripted/sums":15},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]},{"problem_id":"f2142ed63be5","inputs":{"question":"22 + 7 + 1"},"outputs":{"answer":30},"score":1.0,"metric":"score","measures":{},"calls":22,"tokens":1032,"cost":null,"calls_by_role":{"answerer":1,"evaluator":6,"generator":15},"calls_by_model":{"scripted/sums":22},"judge_calls":0,"judge_tokens":0,"judge_cost":0.0,"stop_reason":"completed","bad_replies":0,"by_code":[]}]}}],"best_trial":0,"problems":{"train":13,"val":7,"test":4},"notes":[],"calls":587,"tokens":27360,"sent_calls":246,"sent_tokens":11468,"sent_dollars":null,"seconds":2.1838456380000935,"study":"question-answer-08f2daf5","losses":[{"problem_id":"2504f6e792ea","cause":"never proposed","depth":3,"by_oracle":false},{"problem_id":"55c27f03db28","cause":"never proposed","depth":3,"by_oracle":false},{"problem_id":"e3093a22b716","cause":"never proposed","depth":3,"by_oracle":false},{"problem_id":"fe06d0b6851f","cause":"pruned","depth":3,"by_oracle":false}],"cascades":{},"run_id":null,"run_name":null,"tracking_uri":"","recommended":"tuned"}','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:49.000000');
INSERT INTO "thoughts_stages" VALUES('question-answer-08f2daf5','logged/25aaa7327309/6056a698bacb492e9cf17204530c1da6','["6056a698bacb492e9cf17204530c1da6","tune-question-answer-sums-63b6"]','e31817291ca6459c89d898fadcf179b2','2026-12-26 23:56:50.000000');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_heartbeats" VALUES(1,1,'2026-12-26 23:56:48');
INSERT INTO "trial_heartbeats" VALUES(2,2,'2026-12-26 23:56:49');
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_intermediate_values" VALUES(1,1,0,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(2,1,1,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(3,1,2,1.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(4,1,3,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(5,1,4,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(6,1,5,1.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(7,1,6,1.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(8,2,0,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(9,2,1,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(10,2,2,1.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(11,2,3,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(12,2,4,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(13,2,5,1.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(14,2,6,1.0,'FINITE');
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,2,'strategy',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["beam", "widening", "dfs", "best_first", "mcts"]}}');
INSERT INTO "trial_params" VALUES(2,2,'branching',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [3, 2, 5]}}');
INSERT INTO "trial_params" VALUES(3,2,'temperature',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [0.8, 0.5, 1.0]}}');
INSERT INTO "trial_params" VALUES(4,2,'max_depth',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [4, 3, 6]}}');
INSERT INTO "trial_params" VALUES(5,2,'beam_width',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [2, 1, 3, 5]}}');
INSERT INTO "trial_params" VALUES(6,2,'threshold',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, 0.01, 0.05, 0.2]}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_system_attributes" VALUES(1,1,'fixed_params','{}');
INSERT INTO "trial_system_attributes" VALUES(2,2,'fixed_params','{"strategy": "beam", "branching": 3, "temperature": 0.8, "max_depth": 4, "beam_width": 2, "threshold": null}');
INSERT INTO "trial_system_attributes" VALUES(3,3,'fixed_params','{"strategy": "beam", "branching": 2, "temperature": 0.8, "max_depth": 4, "beam_width": 1, "threshold": null}');
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'untuned','true');
INSERT INTO "trial_user_attributes" VALUES(2,2,'whole','true');
INSERT INTO "trial_user_attributes" VALUES(3,1,'point','"44136fa355b3"');
INSERT INTO "trial_user_attributes" VALUES(4,2,'point','"84ea41c163a4"');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,4.28502531203693748373e-01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,4.28502531203693748373e-01,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2026-12-26 23:56:48.320462','2026-12-26 23:56:49.239144');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2026-12-26 23:56:49.259439','2026-12-26 23:56:49.745944');
INSERT INTO "trials" VALUES(3,2,1,'WAITING',NULL,NULL);
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
