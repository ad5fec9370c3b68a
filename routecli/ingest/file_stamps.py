"""File stamps, by which the scan cache recognizes an unchanged file without reading it."""

import os

from routecli.base.cache_directory import create_unique_id

_NS_PER_SECOND = 10**9
# A file system's clock advances in ticks, and a second write in one tick changes no timestamp.
_MAX_TICK_NS = 50_000_000
_MAX_WHOLE_SECOND_TICK_NS = 2 * _NS_PER_SECOND


def compute_file_stamp(status: os.stat_result, now_ns: int) -> int:
    """Hash the identity, size and times in `status`, which was read at or after `now_ns`.

    A program can restore a modification time, but not a change time. A file that changed within
    the last tick gets a random stamp, which matches no other.
    """
    change_time_ns = status.st_ctime_ns
    modification_time_ns = status.st_mtime_ns
    has_subsecond_clock = change_time_ns % _NS_PER_SECOND
    tick_ns = _MAX_TICK_NS if has_subsecond_clock else _MAX_WHOLE_SECOND_TICK_NS
    # Where `st_ctime` is the creation time, only `st_mtime` shows a recent write.
    if now_ns - change_time_ns < tick_ns or abs(now_ns - modification_time_ns) < tick_ns:
        return create_unique_id() >> 1
    return hash(
        (status.st_dev, status.st_ino, status.st_size, modification_time_ns, change_time_ns)
    )
