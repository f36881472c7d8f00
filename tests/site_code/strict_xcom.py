import airflow

if not airflow.__version__.startswith("2."):
    from airflow.sdk.bases.xcom import BaseXCom
else:
    from airflow.models.xcom import BaseXCom


class StrictXCom(BaseXCom):
    """A backend that knows only the values that it wrote itself."""

    @staticmethod
    def serialize_value(value, **place):
        return BaseXCom.serialize_value(f"strict:{value}", **place)

    @classmethod
    def purge(cls, xcom, *_):
        if "strict:" not in str(xcom.value):
            raise ValueError("this backend did not write that value")
