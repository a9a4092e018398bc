PRAGMA journal_mode = WAL;

CREATE TABLE post (id INTEGER PRIMARY KEY, author TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX post_by_author ON post (author, id);
INSERT INTO post (author, text) VALUES ('ann', 'one'), ('ann', 'two'), ('ann', 'three'), ('bob', 'hello');

CREATE TABLE score (game TEXT, player TEXT, points INTEGER NOT NULL, PRIMARY KEY (game, player));
INSERT INTO score VALUES ('chess', 'ann', 30), ('chess', 'bob', 20);
