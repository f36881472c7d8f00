from kit import fails, new_dag

with new_dag("fragile"):
    fails("breaks")
