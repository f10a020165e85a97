# What a release keeps for good: the ABI, and the stored formats of version 1.
