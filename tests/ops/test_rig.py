"""Buffers between fences."""

import faulthandler
import mmap
import signal

from kforge.checking.isolation import isolated
from kforge.checking.rig import FencedCpu, host_bytes


def ending_of_a_read(address):
    def read(_):
        faulthandler.disable()
        return int(host_bytes(address, 1)[0])

    return isolated(read, 60).exit_code


def test_the_fences_move_when_a_mapping_is_used_again():
    device, starts = FencedCpu(), set()
    for pages in (31, 17, 32):
        size = pages * mmap.PAGESIZE
        starts.add(start := device.allocate(size))
        host_bytes(start, size)[:] = 1
        assert ending_of_a_read(start - 1) == ending_of_a_read(start + size) == -signal.SIGSEGV
        device.release()
    assert len(starts) == 1
