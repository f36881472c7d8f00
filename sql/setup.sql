-- Two roles, a warehouse and a service user for airflow-audit-listener. Run it once, as an
-- administrator, after changing the names to yours and putting in the user's public key.

USE ROLE sysadmin;

CREATE WAREHOUSE IF NOT EXISTS airflow_audit_wh
WAREHOUSE_SIZE = 'XSMALL'
GENERATION = '1' -- the default, 2, costs more for each second
AUTO_SUSPEND = 60
AUTO_RESUME = TRUE
INITIALLY_SUSPENDED = TRUE;

CREATE DATABASE IF NOT EXISTS audit;
CREATE SCHEMA IF NOT EXISTS audit.ops;

USE ROLE securityadmin;

CREATE ROLE IF NOT EXISTS airflow_audit;
-- Streaming needs the warehouse too, for its start, for repeats and for `verify`.
GRANT USAGE ON WAREHOUSE airflow_audit_wh TO ROLE airflow_audit;
GRANT USAGE ON DATABASE audit TO ROLE airflow_audit;
GRANT USAGE ON SCHEMA audit.ops TO ROLE airflow_audit;

-- The role then creates and owns the tables. To grant no CREATE, leave this out, have an owner
-- run tables.sql and views.sql, and grant SELECT and INSERT on the tables. Streaming needs no
-- more: it uses the pipe that Snowflake makes for each table.
GRANT CREATE TABLE, CREATE VIEW ON SCHEMA audit.ops TO ROLE airflow_audit;

-- For people. Grant it to those who may read the audit tables, beside a warehouse of their own.
CREATE ROLE IF NOT EXISTS airflow_audit_reader;
GRANT USAGE ON DATABASE audit TO ROLE airflow_audit_reader;
GRANT USAGE ON SCHEMA audit.ops TO ROLE airflow_audit_reader;
GRANT SELECT ON ALL TABLES IN SCHEMA audit.ops TO ROLE airflow_audit_reader;
GRANT SELECT ON ALL VIEWS IN SCHEMA audit.ops TO ROLE airflow_audit_reader;
GRANT SELECT ON FUTURE TABLES IN SCHEMA audit.ops TO ROLE airflow_audit_reader;
GRANT SELECT ON FUTURE VIEWS IN SCHEMA audit.ops TO ROLE airflow_audit_reader;

-- Otherwise no administrator could manage what our role creates.
GRANT ROLE airflow_audit TO ROLE sysadmin;
GRANT ROLE airflow_audit_reader TO ROLE sysadmin;

CREATE USER IF NOT EXISTS airflow_audit
    TYPE = service
    RSA_PUBLIC_KEY = 'the public key, without its first and last line'
    DEFAULT_ROLE = airflow_audit -- streaming uses this one, whatever the connection says
    DEFAULT_WAREHOUSE = airflow_audit_wh;

GRANT ROLE airflow_audit TO USER airflow_audit;
