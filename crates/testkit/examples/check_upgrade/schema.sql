CREATE TABLE product (id int PRIMARY KEY, name text NOT NULL);
INSERT INTO product SELECT id, 'Kettle ' || id FROM generate_series(1, 9) AS id;
INSERT INTO product VALUES (10, repeat('A large, compressible value. ', 4000));

CREATE TABLE brand (code text PRIMARY KEY, name text NOT NULL);
INSERT INTO brand VALUES ('é {a}:b/c', 'Acme');

CREATE TABLE post (author text, id int, body text NOT NULL, PRIMARY KEY (author, id));
INSERT INTO post SELECT author, id, author || ' ' || id
FROM unnest(ARRAY['ann', 'bob', 'cyd', 'd:e/f']) AS author, generate_series(1, 2) AS id;

CREATE TABLE category (id int PRIMARY KEY, name text NOT NULL);
INSERT INTO category VALUES (1, 'Kitchen'), (2, 'Garden');

CREATE TABLE coupon (id int PRIMARY KEY);
INSERT INTO coupon SELECT generate_series(1, 1000);

-- The filter's key query. It writes one log line for each scan.
CREATE FUNCTION scan_coupon_ids() RETURNS SETOF int LANGUAGE plpgsql
SET log_error_verbosity = terse SET log_min_error_statement = panic AS $$
BEGIN
  RAISE LOG 'coupon scan %', 'started';
  RETURN QUERY SELECT id FROM coupon;
END $$;

CREATE TABLE currency (code text PRIMARY KEY, rate int NOT NULL);
INSERT INTO currency VALUES ('eur', 1);
CREATE TABLE price (id int PRIMARY KEY, cents int NOT NULL, code text NOT NULL);
INSERT INTO price SELECT id, 100, 'eur' FROM generate_series(1, 9) AS id;
CREATE TABLE price_history (id int, day int, cents int NOT NULL, PRIMARY KEY (id, day));
INSERT INTO price_history SELECT id, 1, 100 FROM price;
