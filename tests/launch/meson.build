# Joining under each launcher, and `weft run` across the hosts of a lab.
