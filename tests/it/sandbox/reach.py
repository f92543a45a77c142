"""reach.py KIND WHERE: ends with status 0 if it reaches what a test has set out there."""

import socket
import sys

kind, where = sys.argv[1:]
if kind == "unix":
    socket.socket(socket.AF_UNIX).connect(where.replace("@", "\0", 1))
elif kind == "own-unix":
    server = socket.socket(socket.AF_UNIX)
    server.bind(where.replace("@", "\0", 1))
    server.listen()
    socket.socket(socket.AF_UNIX).connect(where.replace("@", "\0", 1))
elif kind == "own":
    server = socket.create_server((where, 0))
    socket.create_connection(("localhost", server.getsockname()[1]))
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind((where, 0))
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", datagrams.getsockname())
    datagrams.recv(1)
else:
    host, port = where.split(":")
    client = socket.socket(type=socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
    client.connect((host, int(port)))
    client.send(b"GET / HTTP/1.0\r\n\r\n")
    sys.exit(not client.recv(1))
