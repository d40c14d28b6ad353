"""`gpurdma explain` for a pod or a whole job.

`choosing` finds the pods. `gathering` asks the three sources about each: its container, its node (`nodes`) and its
logs (`pod_logs`). `command` has them judged, and prints the answer.
"""
