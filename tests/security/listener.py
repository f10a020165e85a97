#!/usr/bin/env python3
"""listener.py OUTPUT: captures eth0 until stdin ends, and then says what it could read.

OUTPUT is what the job has printed, with its ranks' addresses."""
import base64
import re
import select
import socket
import sys

ETH_P_ALL, SO_RCVBUFFORCE = 3, 33
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
tap.bind(("eth0", ETH_P_ALL))
print("listening", flush=True)
packets = []
while tap in select.select([tap, sys.stdin], [], [], 60)[0]:
    packets.append(tap.recv(4096))
capture = b"".join(packets)
with open(sys.argv[1]) as output:
    addresses = re.findall(r"weft\.([\w-]{40,})", output.read())
secrets = [base64.urlsafe_b64decode(address + "===")[17:33] for address in addresses]
print("hellos", b"weft\x02\x02" in capture)
print("secrets", sum(secret in capture for secret in secrets), "of", len(secrets))
print("payload", b"the payload of the talker" in capture)
print("words", b"providers" in capture or b"shm," in capture or b"tcp,relay" in capture)
