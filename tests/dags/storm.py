from kit import fails, new_dag

for number in range(8):
    with new_dag(f"storm_{number}") as dag:
        fails("load", f"warehouse node {number} is down")
    globals()[dag.dag_id] = dag
