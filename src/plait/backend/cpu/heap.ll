; The memory of the arrays that kernels make. A block counts its references, and is in the list of the call that made
; it, so that a call which fails can free all that it holds.
;
; A large block that is freed waits in the arena for the next array of its size, which then needs no new pages. The
; arena gives back at least as much as it ever asks for anew, so it never raises the peak of the program's memory.

declare i32 @advise_memory(i64, i64, i32)
declare i64 @llvm.ctlz.i64(i64, i1)

; The cache line before an array: the next block of its list, the link that points here, its bytes, its references,
; and whether it held only zeros when it was acquired.
%Block = type { ptr, ptr, i64, i64, i64, [3 x i64] }
%Arena = type { i64, ptr, i64, i64 }  ; a lock, the block that was freed last, the number of blocks, their bytes

@arena = internal global %Arena zeroinitializer, align 128

define i64 @plait_heap_acquire(ptr %call, i64 %wanted) {
entry:
  ; Sizes are rounded up to five significant bits, and leave room to read an element of an empty array.
  %padded = add i64 %wanted, 128
  %zeros = call i64 @llvm.ctlz.i64(i64 %padded, i1 true)
  %shift = add i64 %zeros, 5
  %low = lshr i64 -1, %shift
  %last = or i64 %padded, %low
  %bytes = add i64 %last, 1
  %small = icmp ult i64 %bytes, 65536
  br i1 %small, label %allocate, label %search
search:
  %found = call ptr @take_from_arena(i64 %bytes)
  %missed = icmp eq ptr %found, null
  br i1 %missed, label %allocate, label %link
allocate:
  %mapped = icmp uge i64 %bytes, 33554432  ; the most that malloc ever takes from memory that it has used before
  br i1 %mapped, label %blank, label %plain
blank:
  %zeroed = call i64 @allocate_blank(i64 %bytes)
  br label %check
plain:
  %unset = call i64 @plait_allocate(i64 %bytes)
  br label %check
check:
  %address = phi i64 [ %zeroed, %blank ], [ %unset, %plain ]
  %new = inttoptr i64 %address to ptr
  %short = icmp eq i64 %address, 0
  br i1 %short, label %none, label %measure
none:
  ret i64 0
measure:
  %huge = icmp uge i64 %bytes, 4194304
  br i1 %huge, label %advise, label %link
advise:
  %page = and i64 %address, -4096
  call i32 @advise_memory(i64 %page, i64 %bytes, i32 14)  ; MADV_HUGEPAGE, as NumPy asks for
  br label %link
link:
  %block = phi ptr [ %found, %search ], [ %new, %measure ], [ %new, %advise ]
  %is.blank = phi i1 [ false, %search ], [ %mapped, %measure ], [ %mapped, %advise ]
  %flag = zext i1 %is.blank to i64
  %flag.at = getelementptr %Block, ptr %block, i32 0, i32 4
  store i64 %flag, ptr %flag.at
  %bytes.at = getelementptr %Block, ptr %block, i32 0, i32 2
  %count.at = getelementptr %Block, ptr %block, i32 0, i32 3
  store i64 %bytes, ptr %bytes.at
  store i64 1, ptr %count.at
  %lock = getelementptr i64, ptr %call, i64 $call_lock
  %list = getelementptr i64, ptr %call, i64 $call_blocks
  call void @plait_lock(ptr %lock)
  call void @push_block(ptr %list, ptr %block)
  store atomic i64 0, ptr %lock release, align 8
  %data = getelementptr %Block, ptr %block, i32 1
  %result = ptrtoint ptr %data to i64
  ret i64 %result
}

define i64 @plait_heap_was_blank(ptr %call, i64 %address) {
  %data = inttoptr i64 %address to ptr
  %flag.at = getelementptr %Block, ptr %data, i32 -1, i32 4
  %flag = load i64, ptr %flag.at
  ret i64 %flag
}

define void @plait_heap_retain(ptr %call, i64 %address) {
entry:
  %foreign = icmp eq i64 %address, 0
  br i1 %foreign, label %done, label %count
count:
  %data = inttoptr i64 %address to ptr
  %count.at = getelementptr %Block, ptr %data, i32 -1, i32 3
  atomicrmw add ptr %count.at, i64 1 monotonic
  br label %done
done:
  ret void
}

; %call is null for an array that a kernel has returned, which is in no list any more.
define void @plait_heap_release(ptr %call, i64 %address) {
entry:
  %foreign = icmp eq i64 %address, 0
  br i1 %foreign, label %done, label %count
count:
  %data = inttoptr i64 %address to ptr
  %block = getelementptr %Block, ptr %data, i32 -1
  %count.at = getelementptr %Block, ptr %block, i32 0, i32 3
  %before = atomicrmw sub ptr %count.at, i64 1 acq_rel
  %last = icmp eq i64 %before, 1
  br i1 %last, label %owner, label %done
owner:
  %returned = icmp eq ptr %call, null
  br i1 %returned, label %free, label %unlink
unlink:
  %lock = getelementptr i64, ptr %call, i64 $call_lock
  call void @plait_lock(ptr %lock)
  call void @unlink_block(ptr %block)
  store atomic i64 0, ptr %lock release, align 8
  br label %free
free:
  call void @free_block(ptr %block)
  br label %done
done:
  ret void
}

; All that a call which has failed or been interrupted still holds.
define internal void @release_blocks(ptr %call) {
entry:
  %list = getelementptr i64, ptr %call, i64 $call_blocks
  br label %next
next:
  %block = load ptr, ptr %list
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %free
free:
  call void @unlink_block(ptr %block)
  call void @free_block(ptr %block)
  br label %next
done:
  ret void
}

; ---- Lists ----

define internal void @push_block(ptr %list, ptr %block) {
entry:
  %first = load ptr, ptr %list
  %link.at = getelementptr %Block, ptr %block, i32 0, i32 1
  store ptr %first, ptr %block
  store ptr %list, ptr %link.at
  store ptr %block, ptr %list
  call void @set_link(ptr %first, ptr %block)
  ret void
}

define internal void @unlink_block(ptr %block) {
entry:
  %next = load ptr, ptr %block
  %link.at = getelementptr %Block, ptr %block, i32 0, i32 1
  %link = load ptr, ptr %link.at
  store ptr %next, ptr %link
  call void @set_link(ptr %next, ptr %link)
  ret void
}

define internal void @set_link(ptr %block, ptr %link) {
entry:
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %set
set:
  %link.at = getelementptr %Block, ptr %block, i32 0, i32 1
  store ptr %link, ptr %link.at
  br label %done
done:
  ret void
}

; ---- The arena ----

; Into the arena, if it is large and there is room; malloc is quick with a small one.
define internal void @free_block(ptr %block) {
entry:
  %bytes.at = getelementptr %Block, ptr %block, i32 0, i32 2
  %bytes = load i64, ptr %bytes.at
  %small = icmp ult i64 %bytes, 65536
  br i1 %small, label %free, label %ask
ask:
  call void @plait_lock(ptr @arena)
  %count = load i64, ptr getelementptr (%Arena, ptr @arena, i32 0, i32 2)
  %held = load i64, ptr getelementptr (%Arena, ptr @arena, i32 0, i32 3)
  %most = load i64, ptr getelementptr (%Settings, ptr @plait_settings, i32 0, i32 4)
  %total = add i64 %held, %bytes
  %fits = icmp ule i64 %total, %most
  %few = icmp ult i64 %count, 64
  %kept = and i1 %fits, %few
  br i1 %kept, label %keep, label %refuse
keep:
  call void @push_block(ptr getelementptr (%Arena, ptr @arena, i32 0, i32 1), ptr %block)
  call void @tally(i64 1, i64 %bytes)
  store atomic i64 0, ptr @arena release, align 8
  ret void
refuse:
  store atomic i64 0, ptr @arena release, align 8
  br label %free
free:
  %address = ptrtoint ptr %block to i64
  call void @plait_release(i64 %address)
  ret void
}

; A block of exactly so many bytes. If there is none, that much is given back to the system, or else all there is.
define internal ptr @take_from_arena(i64 %wanted) {
entry:
  %list = getelementptr %Arena, ptr @arena, i32 0, i32 1
  call void @plait_lock(ptr @arena)
  br label %follow
follow:
  %link = phi ptr [ %list, %entry ], [ %block, %compare ]
  %block = load ptr, ptr %link
  %end = icmp eq ptr %block, null
  br i1 %end, label %evict, label %compare
compare:
  %bytes.at = getelementptr %Block, ptr %block, i32 0, i32 2
  %bytes = load i64, ptr %bytes.at
  %same = icmp eq i64 %bytes, %wanted
  br i1 %same, label %take, label %follow
take:
  call i64 @leave_arena(ptr %block)
  br label %done
evict:
  %owed = phi i64 [ %wanted, %follow ], [ %rest, %free ]
  %first = load ptr, ptr %list
  %any = icmp ne ptr %first, null
  %more = icmp sgt i64 %owed, 0
  %again = and i1 %any, %more
  br i1 %again, label %free, label %done
free:
  %freed = call i64 @leave_arena(ptr %first)
  %address = ptrtoint ptr %first to i64
  call void @plait_release(i64 %address)
  %rest = sub i64 %owed, %freed
  br label %evict
done:
  %result = phi ptr [ %block, %take ], [ null, %evict ]
  store atomic i64 0, ptr @arena release, align 8
  ret ptr %result
}

; Gives the block's bytes.
define internal i64 @leave_arena(ptr %block) {
  call void @unlink_block(ptr %block)
  %bytes.at = getelementptr %Block, ptr %block, i32 0, i32 2
  %bytes = load i64, ptr %bytes.at
  %less = sub i64 0, %bytes
  call void @tally(i64 -1, i64 %less)
  ret i64 %bytes
}

define internal void @tally(i64 %blocks, i64 %bytes) {
  atomicrmw add ptr getelementptr (%Arena, ptr @arena, i32 0, i32 2), i64 %blocks monotonic
  atomicrmw add ptr getelementptr (%Arena, ptr @arena, i32 0, i32 3), i64 %bytes monotonic
  ret void
}

; In a forked child. If another thread of the parent was changing the list, it cannot be trusted.
define internal void @forget_arena() {
entry:
  %lock = load i64, ptr @arena
  %quiet = icmp eq i64 %lock, 0
  br i1 %quiet, label %done, label %forget
forget:
  store %Arena zeroinitializer, ptr @arena
  br label %done
done:
  ret void
}
