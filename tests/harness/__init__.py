from importlib.metadata import version

VERSION = tuple(map(int, version("apache-airflow").split(".")[:2]))
