"""Joins two new TAP devices by a link that holds each frame back. Not every kernel has netem."""

import fcntl
import os
import select
import struct
import sys
from collections import deque
from contextlib import suppress
from time import monotonic

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x0002, 0x1000


def opened(name):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return device


def main(milliseconds, *names):
    near, far = map(opened, names)
    under_way, delay = deque(), float(milliseconds) / 1000
    while True:
        patience = max(under_way[0][0] - monotonic(), 0) if under_way else None
        for device in select.select([near, far], [], [], patience)[0]:
            under_way.append((monotonic() + delay, near + far - device, os.read(device, 1 << 16)))
        while under_way and under_way[0][0] <= monotonic():
            with suppress(OSError):  # That end is still down.
                os.write(*under_way.popleft()[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])
