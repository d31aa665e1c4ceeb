; The run-time support of compiled kernels: the thread pool, failures and scratch memory.
;
; Threads start and sleep through CPython's own API, so this is the same on every system. `pool.py` appends what
; depends on the CPU (@relax, @get_mode, @set_mode) and fills in the $positions of words.

declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare ptr @PyMem_RawMalloc(i64)
declare ptr @PyMem_RawCalloc(i64, i64)
declare void @PyMem_RawFree(ptr)
declare i32 @yield_thread()
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; threads, grain, the first worker, a lock that is never released, the most bytes in the arena
%Settings = type { i64, i64, ptr, ptr, i64 }
%Worker = type { ptr, ptr, i64, i64 }    ; the next worker, the lock it sleeps on, whether it sleeps, its number from 1
%Job = type { ptr, ptr, ptr, i64, i64 }  ; body(environment, call, task), environment, call, shares in use, float mode
%Share = type { i64, i64, [14 x i64] }   ; the next task of a stretch, its end, and the rest of two cache lines

@plait_settings = global %Settings zeroinitializer, align 128
@job = internal global %Job zeroinitializer, align 128
@busy = internal global i64 0, align 128     ; 1 while a caller owns the pool
@epoch = internal global i64 0, align 128    ; odd while a job is open to workers
@inside = internal global i64 0, align 128   ; the workers that may be looking at the job
@failed = internal global i64 0, align 128   ; the lowest task that has, or -1
@crew = internal global i64 0, align 128     ; the tasks of the last loop that was shared for its own sake
@credit = internal global i64 0              ; how many lighter loops may still follow it
@shares = internal global [64 x %Share] zeroinitializer, align 128

; Put this thread in a float mode, and give the one that it was in. Setting the mode is slow, and seldom needed.
define internal i64 @switch_mode(i64 %wanted) {
entry:
  %mode = call i64 @get_mode()
  %changed = xor i64 %mode, %wanted
  %controls = and i64 %changed, $mode_controls
  %same = icmp eq i64 %controls, 0
  br i1 %same, label %done, label %set
set:
  call void @set_mode(i64 %wanted)
  br label %done
done:
  ret i64 %mode
}

; ---- Waiting ----

; One turn of a spin loop. Yielding now and then keeps more threads than cores from starving each other.
define void @plait_spin(i64 %turn) {
  call void @relax()
  %phase = and i64 %turn, 63
  %due = icmp eq i64 %phase, 63
  br i1 %due, label %yield, label %done
yield:
  call i32 @yield_thread()
  br label %done
done:
  ret void
}

define void @plait_lock(ptr %word) {
entry:
  br label %try
try:
  %turn = phi i64 [ 0, %entry ], [ %next, %wait ]
  %was = atomicrmw xchg ptr %word, i64 1 acquire
  %won = icmp eq i64 %was, 0
  br i1 %won, label %done, label %wait
wait:
  ; Only reading while it is taken leaves the owner its cache line.
  %waited = phi i64 [ %turn, %try ], [ %next, %wait ]
  call void @plait_spin(i64 %waited)
  %next = add i64 %waited, 1
  %now = load atomic i64, ptr %word monotonic, align 8
  %open = icmp eq i64 %now, 0
  br i1 %open, label %try, label %wait
done:
  ret void
}

; ---- The pool ----

; Cut the tasks into a stretch for each thread. It gets the same one in each launch, whose data may be in its cache.
define internal void @deal(i64 %tasks, i64 %count) {
entry:
  br label %next
next:
  %number = phi i64 [ 0, %entry ], [ %following, %next ]
  %start = phi i64 [ 0, %entry ], [ %end, %next ]
  %following = add i64 %number, 1
  %scaled = mul i64 %following, %tasks
  %end = udiv i64 %scaled, %count
  %next.at = getelementptr %Share, ptr @shares, i64 %number, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %number, i32 1
  store i64 %start, ptr %next.at
  store i64 %end, ptr %end.at
  %more = icmp slt i64 %following, %count
  br i1 %more, label %next, label %done
done:
  ret void
}

; Claim the tasks of a thread's own share, and then what is left of the others. Only those above a failing one are
; skipped.
define internal void @drain(i64 %thread) {
entry:
  %job = load %Job, ptr @job
  %body = extractvalue %Job %job, 0
  %environment = extractvalue %Job %job, 1
  %call = extractvalue %Job %job, 2
  %count = extractvalue %Job %job, 3
  %mode = extractvalue %Job %job, 4
  call i64 @switch_mode(i64 %mode)
  %last = add i64 %thread, %count
  br label %share
share:
  %turn = phi i64 [ %thread, %entry ], [ %turn.next, %leave ]
  %number = urem i64 %turn, %count
  %next.at = getelementptr %Share, ptr @shares, i64 %number, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %number, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %seen = load atomic i64, ptr %next.at monotonic, align 8  ; reading alone leaves the owner its cache line
  %any = icmp slt i64 %seen, %end
  br i1 %any, label %claim, label %leave
claim:
  %task = atomicrmw add ptr %next.at, i64 1 monotonic
  %lowest = load atomic i64, ptr @failed monotonic, align 8
  %left = icmp slt i64 %task, %end
  %wanted = icmp ult i64 %task, %lowest
  %go = and i1 %left, %wanted
  br i1 %go, label %run, label %leave
run:
  %status = call i32 %body(ptr %environment, ptr %call, i64 %task)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %fail
fail:
  atomicrmw umin ptr @failed, i64 %task monotonic
  br label %leave
leave:
  %turn.next = add i64 %turn, 1
  %more = icmp slt i64 %turn.next, %last
  br i1 %more, label %share, label %done
done:
  ret void
}

define void @plait_worker(ptr %self) {
entry:
  %lock.at = getelementptr %Worker, ptr %self, i32 0, i32 1
  %sleeps.at = getelementptr %Worker, ptr %self, i32 0, i32 2
  %number.at = getelementptr %Worker, ptr %self, i32 0, i32 3
  %lock = load ptr, ptr %lock.at
  %number = load i64, ptr %number.at
  br label %watch
watch:
  %seen = phi i64 [ 0, %entry ], [ %seen, %wait ], [ %epoch, %leave ], [ %seen, %awake ]
  %turn = phi i64 [ 0, %entry ], [ %next, %wait ], [ 0, %leave ], [ 0, %awake ]
  %epoch = load atomic i64, ptr @epoch acquire, align 8
  %threads = load atomic i64, ptr @plait_settings monotonic, align 8
  %wanted = icmp slt i64 %number, %threads
  %open = trunc i64 %epoch to i1
  %new = icmp ne i64 %epoch, %seen
  %fresh = and i1 %open, %new
  %go = and i1 %fresh, %wanted
  br i1 %go, label %enter, label %wait
enter:
  ; The caller closes the job and then waits for @inside to be 0, so it must still be open after we count ourselves.
  atomicrmw add ptr @inside, i64 1 seq_cst
  %again = load atomic i64, ptr @epoch seq_cst, align 8
  %still = icmp eq i64 %again, %epoch
  br i1 %still, label %work, label %leave
work:
  call void @drain(i64 %number)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 seq_cst
  br label %watch
wait:
  call void @plait_spin(i64 %turn)
  %next = add i64 %turn, 1
  %patient = icmp slt i64 %turn, 4096
  %stay = and i1 %patient, %wanted
  br i1 %stay, label %watch, label %drowse
drowse:
  store atomic i64 1, ptr %sleeps.at seq_cst, align 8
  %latest = load atomic i64, ptr @epoch seq_cst, align 8
  %quiet = icmp eq i64 %latest, %epoch
  br i1 %quiet, label %sleep, label %retract
retract:
  ; If a caller took the flag first, it has released our lock, and we must take that back.
  %flag = atomicrmw xchg ptr %sleeps.at, i64 0 seq_cst
  %taken = icmp eq i64 %flag, 0
  br i1 %taken, label %sleep, label %awake
sleep:
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 -1, i32 0)
  br label %awake
awake:
  br label %watch
}

; Wake the workers whose number is below %count.
define internal void @wake(i64 %count) {
entry:
  %first.at = getelementptr %Settings, ptr @plait_settings, i32 0, i32 2
  br label %follow
follow:
  %link = phi ptr [ %first.at, %entry ], [ %worker, %look ], [ %worker, %take ], [ %worker, %release ]
  %worker = load atomic ptr, ptr %link acquire, align 8
  %none = icmp eq ptr %worker, null
  br i1 %none, label %done, label %ask
ask:
  %number.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %number = load i64, ptr %number.at
  %wanted = icmp slt i64 %number, %count
  br i1 %wanted, label %look, label %done
look:
  %sleeps.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %sleeps = load atomic i64, ptr %sleeps.at seq_cst, align 8
  %up = icmp eq i64 %sleeps, 0
  br i1 %up, label %follow, label %take
take:
  %flag = atomicrmw xchg ptr %sleeps.at, i64 0 seq_cst
  %lost = icmp eq i64 %flag, 0
  br i1 %lost, label %follow, label %release
release:
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %follow
done:
  ret void
}

; Run the tasks, on the calling thread too. A single task, or one that finds the pool busy, runs there alone.
define i32 @plait_launch(ptr %body, ptr %environment, ptr %call, i64 %tasks) {
entry:
  %threads = load atomic i64, ptr @plait_settings monotonic, align 8
  %crew = call i64 @llvm.smin.i64(i64 %threads, i64 %tasks)
  %many = icmp sgt i64 %crew, 1
  br i1 %many, label %acquire, label %alone
acquire:
  %was = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %share, label %alone
alone:
  %task = phi i64 [ 0, %entry ], [ 0, %acquire ], [ %following, %run ]
  %status = phi i32 [ 0, %entry ], [ 0, %acquire ], [ %outcome, %run ]
  %left = icmp slt i64 %task, %tasks
  %fine = icmp eq i32 %status, 0
  %more = and i1 %left, %fine
  br i1 %more, label %run, label %finished
run:
  %outcome = call i32 %body(ptr %environment, ptr %call, i64 %task)
  %following = add i64 %task, 1
  br label %alone
finished:
  ret i32 %status
share:
  %shares = call i64 @llvm.smin.i64(i64 %crew, i64 64)
  %job.0 = insertvalue %Job poison, ptr %body, 0
  %job.1 = insertvalue %Job %job.0, ptr %environment, 1
  %job.2 = insertvalue %Job %job.1, ptr %call, 2
  %job.3 = insertvalue %Job %job.2, i64 %shares, 3
  %mode = call i64 @get_mode()
  %job.4 = insertvalue %Job %job.3, i64 %mode, 4
  store %Job %job.4, ptr @job
  call void @deal(i64 %tasks, i64 %shares)
  store atomic i64 -1, ptr @failed monotonic, align 8
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @wake(i64 %crew)
  call void @drain(i64 0)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  br label %join
join:
  %turn = phi i64 [ 0, %share ], [ %next, %spin ], [ %turn, %nap ]
  %inside = load atomic i64, ptr @inside seq_cst, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %joined, label %linger
linger:
  %phase = and i64 %turn, 63
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %poll, label %wait
poll:
  call i32 @plait_poll(ptr %call)  ; only this thread can see a signal, and the workers may never end by themselves
  br label %wait
wait:
  %patient = icmp slt i64 %turn, 65536
  br i1 %patient, label %spin, label %nap
spin:
  call void @plait_spin(i64 %turn)
  %next = add i64 %turn, 1
  br label %join
nap:
  %never.at = getelementptr %Settings, ptr @plait_settings, i32 0, i32 3
  %never = load ptr, ptr %never.at
  call i32 @PyThread_acquire_lock_timed(ptr %never, i64 50, i32 0)
  br label %join
joined:
  %lowest = load atomic i64, ptr @failed monotonic, align 8
  %has_failed = icmp ne i64 %lowest, -1
  %failed = zext i1 %has_failed to i32
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %failed
}

; The number of tasks for some work: at least a grain each, and at most %most a thread. The few loops that follow a
; shared one get its threads for an eighth of that, since they are awake and likely to have the data in their caches.
define i64 @plait_share(i64 %work, i64 %most) {
entry:
  %threads = load atomic i64, ptr @plait_settings monotonic, align 8
  %single = icmp eq i64 %threads, 1
  br i1 %single, label %done, label %measure
measure:
  %grain.at = getelementptr %Settings, ptr @plait_settings, i32 0, i32 1
  %grain = load i64, ptr %grain.at
  %work.eightfold = shl i64 %work, 3
  %eighths = udiv i64 %work.eightfold, %grain
  %tiny = icmp ult i64 %eighths, 2
  br i1 %tiny, label %done, label %compare
compare:
  %grains = lshr i64 %eighths, 3
  ; A task that another thread takes over drags its data along, so a thread gets several only if they are long.
  %long = lshr i64 %grains, 2
  %rounds = udiv i64 %long, %threads
  %some = call i64 @llvm.smax.i64(i64 %rounds, i64 1)
  %each = call i64 @llvm.smin.i64(i64 %some, i64 %most)
  %limit = mul i64 %threads, %each
  %tasks = call i64 @llvm.smin.i64(i64 %grains, i64 %limit)
  %crew = load atomic i64, ptr @crew monotonic, align 8
  %credit = load atomic i64, ptr @credit monotonic, align 8
  %present = call i64 @llvm.smin.i64(i64 %crew, i64 %threads)
  %eager = call i64 @llvm.smin.i64(i64 %eighths, i64 %present)
  %gains = icmp sgt i64 %eager, %tasks
  %may = icmp sgt i64 %credit, 0
  %borrows = and i1 %gains, %may
  br i1 %borrows, label %borrow, label %earn
borrow:
  %less = sub i64 %credit, 1
  store atomic i64 %less, ptr @credit monotonic, align 8
  ret i64 %eager
earn:
  %many = icmp sgt i64 %tasks, 1
  br i1 %many, label %note, label %done
note:
  store atomic i64 %tasks, ptr @crew monotonic, align 8
  store atomic i64 8, ptr @credit monotonic, align 8
  ret i64 %tasks
done:
  ret i64 1
}

; A forked child has no workers, whatever the parent was doing.
define void @plait_forget_job() {
  store i64 0, ptr @busy
  store i64 0, ptr @epoch
  store i64 0, ptr @inside
  call void @forget_arena()
  ret void
}

; ---- A call ----

; Record a failed check, unless a lower task has.
define void @plait_fail(ptr %call, i64 %task, i64 %site, ptr %values, i64 %bytes) {
entry:
  %lock = getelementptr i64, ptr %call, i64 $call_lock
  %task.at = getelementptr i64, ptr %call, i64 $call_task
  call void @plait_lock(ptr %lock)
  %lowest = load i64, ptr %task.at
  %lower = icmp ult i64 %task, %lowest
  br i1 %lower, label %record, label %done
record:
  store i64 %task, ptr %task.at
  %site.at = getelementptr i64, ptr %call, i64 $call_site
  store i64 %site, ptr %site.at
  %record.at = getelementptr i64, ptr %call, i64 $call_record
  %earlier = load i64, ptr %record.at
  call void @plait_release(i64 %earlier)
  %address = call i64 @plait_allocate(i64 %bytes)
  store i64 %address, ptr %record.at
  %short = icmp eq i64 %address, 0
  br i1 %short, label %done, label %copy
copy:
  %room = inttoptr i64 %address to ptr
  call void @llvm.memcpy.p0.p0.i64(ptr %room, ptr %values, i64 %bytes, i1 false)
  br label %done
done:
  store atomic i64 0, ptr %lock release, align 8
  ret void
}

; Scratch memory on a cache line of its own, with what malloc gave in the word before it. 0 if there is none,
; and 1 if none is wanted.
define i64 @plait_allocate(i64 %bytes) {
entry:
  %empty = icmp eq i64 %bytes, 0
  br i1 %empty, label %nothing, label %allocate
nothing:
  ret i64 1
allocate:
  %padded = add i64 %bytes, 64
  %raw = call ptr @PyMem_RawMalloc(i64 %padded)
  %aligned = call i64 @aligned(ptr %raw)
  ret i64 %aligned
}

; The same, full of zeros. It is for sizes that malloc takes straight from the system, which then touches no page.
define internal i64 @allocate_blank(i64 %bytes) {
  %padded = add i64 %bytes, 64
  %raw = call ptr @PyMem_RawCalloc(i64 1, i64 %padded)
  %aligned = call i64 @aligned(ptr %raw)
  ret i64 %aligned
}

define internal i64 @aligned(ptr %raw) {
entry:
  %none = icmp eq ptr %raw, null
  br i1 %none, label %short, label %align
align:
  %address = ptrtoint ptr %raw to i64
  %past = add i64 %address, 64
  %aligned = and i64 %past, -64
  %pointer = inttoptr i64 %aligned to ptr
  %before = getelementptr ptr, ptr %pointer, i64 -1
  store ptr %raw, ptr %before
  ret i64 %aligned
short:
  ret i64 0
}

define void @plait_release(i64 %address) {
entry:
  %none = icmp ule i64 %address, 1
  br i1 %none, label %done, label %free
free:
  %pointer = inttoptr i64 %address to ptr
  %before = getelementptr ptr, ptr %pointer, i64 -1
  %raw = load ptr, ptr %before
  call void @PyMem_RawFree(ptr %raw)
  br label %done
done:
  ret void
}
