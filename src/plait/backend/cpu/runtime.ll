; The run-time support of compiled kernels: the thread pool, failures and scratch memory.
;
; Threads start and sleep through CPython's own API, so this is the same on every system. `pool.py` appends what
; depends on the CPU (@relax, @get_mode, @set_mode) and fills in the $positions of words.

declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare i32 @yield_thread()
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

%Settings = type { i64, i64, ptr, ptr }  ; threads, grain, the first worker, a lock that is never released
%Worker = type { ptr, ptr, i64, i64 }    ; the next worker, the lock it sleeps on, whether it sleeps, its number from 1
%Job = type { ptr, ptr, ptr, i64 }       ; body(environment, call, task), environment, call, tasks

@plait_settings = global %Settings zeroinitializer, align 128
@job = internal global %Job zeroinitializer, align 128
@busy = internal global i64 0, align 128     ; 1 while a caller owns the pool
@epoch = internal global i64 0, align 128    ; odd while a job is open to workers
@claimed = internal global i64 0, align 128  ; the next task
@inside = internal global i64 0, align 128   ; the workers that may be looking at the job
@failed = internal global i32 0, align 128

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

; Claim tasks in order until none is left or one has failed. So every task below a failing one runs.
define internal void @drain() {
entry:
  %job = load %Job, ptr @job
  %body = extractvalue %Job %job, 0
  %environment = extractvalue %Job %job, 1
  %call = extractvalue %Job %job, 2
  %tasks = extractvalue %Job %job, 3
  br label %claim
claim:
  %task = atomicrmw add ptr @claimed, i64 1 monotonic
  %left = icmp slt i64 %task, %tasks
  br i1 %left, label %run, label %done
run:
  %status = call i32 %body(ptr %environment, ptr %call, i64 %task)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %claim, label %fail
fail:
  store atomic i32 1, ptr @failed monotonic, align 4
  atomicrmw add ptr @claimed, i64 %tasks monotonic
  br label %done
done:
  ret void
}

define void @plait_worker(ptr %self) {
entry:
  call void @set_mode(i64 $default_mode)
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
  call void @drain()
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
  %job.0 = insertvalue %Job poison, ptr %body, 0
  %job.1 = insertvalue %Job %job.0, ptr %environment, 1
  %job.2 = insertvalue %Job %job.1, ptr %call, 2
  %job.3 = insertvalue %Job %job.2, i64 %tasks, 3
  store %Job %job.3, ptr @job
  store atomic i64 0, ptr @claimed monotonic, align 8
  store atomic i32 0, ptr @failed monotonic, align 4
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @wake(i64 %crew)
  call void @drain()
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
  %failed = load atomic i32, ptr @failed monotonic, align 4
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %failed
}

; The number of tasks for some work: at least a grain each, and at most %most a thread.
define i64 @plait_share(i64 %work, i64 %most) {
  %threads = load atomic i64, ptr @plait_settings monotonic, align 8
  %grain.at = getelementptr %Settings, ptr @plait_settings, i32 0, i32 1
  %grain = load i64, ptr %grain.at
  %grains = udiv i64 %work, %grain
  %limit = mul i64 %threads, %most
  %limited = call i64 @llvm.smin.i64(i64 %grains, i64 %limit)
  %tasks = call i64 @llvm.smax.i64(i64 %limited, i64 1)
  %single = icmp eq i64 %threads, 1
  %result = select i1 %single, i64 1, i64 %tasks
  ret i64 %result
}

; A forked child has no workers, whatever the parent was doing.
define void @plait_forget_job() {
  store i64 0, ptr @busy
  store i64 0, ptr @epoch
  store i64 0, ptr @inside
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
  %start.at = getelementptr i64, ptr %call, i64 $call_record
  %start = load i64, ptr %start.at
  %room = getelementptr i8, ptr %call, i64 %start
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
