"""`relay.py DESCRIPTOR:PORT...` joins sockets that listen outside the lab to ports of its login machine."""

import socket
import sys
import threading
from contextlib import suppress


def copy(source: socket.socket, target: socket.socket) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    how = socket.SHUT_RDWR
    with suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
        how = socket.SHUT_WR
    with suppress(OSError):
        target.shutdown(how)


def join(outside: socket.socket, port: int) -> None:
    with suppress(OSError), outside, socket.create_connection(("login", port)) as inside:
        replies = threading.Thread(target=copy, args=(inside, outside))
        replies.start()
        copy(outside, inside)
        replies.join()


def accept(descriptor: int, port: int) -> None:
    listener = socket.socket(fileno=descriptor)
    while True:
        threading.Thread(target=join, args=(listener.accept()[0], port)).start()


if __name__ == "__main__":
    for pair in sys.argv[1:]:
        threading.Thread(target=accept, args=[int(number) for number in pair.split(":")]).start()
