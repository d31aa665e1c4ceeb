; What kernels call when a check fails, when they print, and when a loop has run for long. `log.py` has the format.

; Start an entry with so many bytes of values, and give their place. Null if they are not wanted, or do not fit.
; No thread ever waits for another: each failure that is the lowest so far is logged, and the host picks among them.
define internal ptr addrspace(1) @plait_record(ptr addrspace(1) %log, i64 %capacity, ptr addrspace(1) %flags,
                                               i64 %site, i64 %rank, i64 %bytes, i1 %fails) noinline {
entry:
  br i1 %fails, label %compete, label %append
compete:
  %mine = xor i64 %rank, -1
  %best = atomicrmw umax ptr addrspace(1) %log, i64 %mine syncscope("device") monotonic
  %is_lowest = icmp ugt i64 %mine, %best
  br i1 %is_lowest, label %fail, label %drop
fail:
  %failed = getelementptr i64, ptr addrspace(1) %flags, i64 $failed
  store volatile i64 1, ptr addrspace(1) %failed
  br label %append
append:
  %used = getelementptr i64, ptr addrspace(1) %log, i64 1
  %size = add i64 %bytes, $head
  %start = atomicrmw add ptr addrspace(1) %used, i64 %size syncscope("device") monotonic
  %has_head = icmp ule i64 %start, %capacity
  br i1 %has_head, label %head, label %drop
head:
  %logged = getelementptr i64, ptr addrspace(1) %flags, i64 $logged
  %is_first = icmp eq i64 %start, 0
  br i1 %is_first, label %signal, label %write
signal:
  store volatile i64 1, ptr addrspace(1) %logged
  br label %write
write:
  %entries = getelementptr i8, ptr addrspace(1) %log, i64 $head
  %site.at = getelementptr i8, ptr addrspace(1) %entries, i64 %start
  store i64 %site, ptr addrspace(1) %site.at
  %rank.at = getelementptr i64, ptr addrspace(1) %site.at, i64 1
  store i64 %rank, ptr addrspace(1) %rank.at
  %end = add i64 %start, %size
  %fits = icmp ule i64 %end, %capacity
  br i1 %fits, label %keep, label %drop
keep:
  %values = getelementptr i8, ptr addrspace(1) %site.at, i64 $head
  ret ptr addrspace(1) %values
drop:
  ret ptr addrspace(1) null
}
