CREATE DATABASE shop CHARACTER SET utf8mb4;
USE shop;

CREATE TABLE product (id INT PRIMARY KEY, name VARCHAR(100) NOT NULL, cents INT);
INSERT INTO product SELECT seq, CONCAT('Kettle ', seq), 1999 FROM seq_1_to_1000;

-- Seawall needs only read access to the table and the binlog.
CREATE USER seawall@'127.0.0.1' IDENTIFIED BY 'secret';
GRANT SELECT ON shop.* TO seawall@'127.0.0.1';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO seawall@'127.0.0.1';
