"""What differs between Airflow's versions, by name. No other module sees the version number."""

import re


class Capabilities:
    def __init__(self, version: str) -> None:
        self.version = version
        minor = tuple(map(int, re.findall(r"\d+", version)[:2]))
        self.is_tested = minor <= (3, 4)

        self.has_task_sdk = minor >= (3, 0)  # without it, tasks reach the database
        self.has_api_server = minor >= (3, 0)  # with its own UI, REST API and event names
        self.has_attempt_ids = minor >= (3, 0)
        self.has_dag_versions = minor >= (3, 0)
        self.has_renamed_columns = minor >= (3, 0)
        self.has_structured_logs = minor >= (3, 0)
        self.has_plugin_pages = minor >= (3, 1)
        self.has_approvals = minor >= (3, 1)
        self.has_sdk_hooks = minor >= (3, 1)
        self.has_two_maskers = minor >= (3, 1)  # the SDK and the core each keep their own secrets
        self.has_sdk_lineage = minor >= (3, 2)
        self.has_teams = minor >= (3, 2)
        self.has_shared_stats = minor >= (3, 2)
        self.has_stats_functions = minor >= (3, 3)
        self.has_one_table_of_tries = minor >= (3, 4)  # before, a hook can see the next try's id

        self.has_decoders = minor >= (3, 2)
        self.forgets_broken_dags = minor < (3, 0)  # it deletes their serialized form
        self.logs_which_way_a_dag_is_paused = minor != (3, 0)  # it logs False for both
        self.says_what_triggered = minor >= (3, 0)
        self.tells_ui_from_api = minor >= (3, 1)
        self.poke_resets_start = minor >= (3, 0)
        self.retry_deletes_xcoms = minor < (3, 4)  # through the backend's `purge()`
        self.commits_skip_before_hook = minor < (3, 0)
        self.commits_retry_before_hook = (3, 0) <= minor < (3, 4)

        self.derives_trace_ids = minor < (3, 0)
        self.fills_carrier_late = (3, 0) <= minor < (3, 2)  # a moment after the run starts
        self.always_fills_carrier = minor >= (3, 2)  # also with its own tracing off

        self.has_smtp_login_options = minor < (3, 0)
        self.mails_by_connection = minor >= (3, 2)
        self.works_with_current_fernet = minor >= (3, 2)
