; Where a running kernel meets Python: the way in, `print`, versions, memory for trees, and signals.
; `pool.py` appends this to `runtime.ll`.
;
; Nothing unwinds. An exception of Python's waits in the call block, where it also tells every task to stop.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare i32 @PyThread_get_thread_ident()
declare void @Py_DecRef(ptr)
declare i32 @timespec_get(ptr, i32)

%Exception = type { ptr, ptr, ptr }  ; type, value, traceback
%Slot = type { ptr, ptr }            ; a version's code or null, and a Python function that gives its address
%Visit = type { i32, i64 }           ; the state of the GIL, and the float mode, to which a thread returns from Python

@plait_main_thread = global i32 0  ; the low bits of its identity, which is all that there is on some systems
@polled = internal global i32 0    ; the tick of the clock in which that thread last looked for signals
@two_integers = private constant [3 x i8] c"LL\00"
@one_integer = private constant [2 x i8] c"L\00"
@grow = private constant [5 x i8] c"grow\00"

; Call a kernel with the GIL released. Gives 0, or 1 if a check failed, or -1 with a Python exception set.
define i32 @plait_enter(ptr %kernel, ptr %call) {
entry:
  %thread = call ptr @PyEval_SaveThread()
  ; Other libraries change the rounding and flush subnormals to zero, thread by thread. So does `fastmath`.
  %mode = call i64 @switch_mode(i64 $default_mode)
  %status = call i32 %kernel(ptr %call)
  call i64 @switch_mode(i64 %mode)
  %is_whole = icmp eq i32 %status, 0
  br i1 %is_whole, label %resume, label %unwind
unwind:
  call void @release_blocks(ptr %call)
  br label %resume
resume:
  call void @PyEval_RestoreThread(ptr %thread)
  %stopped = call i1 @is_stopped(ptr %call)
  br i1 %stopped, label %raise, label %done
raise:
  %record.at = getelementptr i64, ptr %call, i64 $call_record
  %record = load i64, ptr %record.at
  call void @plait_release(i64 %record)
  %exception.at = getelementptr i64, ptr %call, i64 $call_exception
  %exception = load %Exception, ptr %exception.at
  %type = extractvalue %Exception %exception, 0
  %value = extractvalue %Exception %exception, 1
  %traceback = extractvalue %Exception %exception, 2
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret i32 -1
done:
  ret i32 %status
}

define void @plait_flush_subnormals() {
  call i64 @switch_mode(i64 $flushing_mode)
  ret void
}

define internal %Visit @enter_python() {
  %mode = call i64 @switch_mode(i64 $default_mode)
  %state = call i32 @PyGILState_Ensure()
  %half = insertvalue %Visit poison, i32 %state, 0
  %visit = insertvalue %Visit %half, i64 %mode, 1
  ret %Visit %visit
}

define internal void @leave_python(%Visit %visit) {
  %state = extractvalue %Visit %visit, 0
  %mode = extractvalue %Visit %visit, 1
  call void @PyGILState_Release(i32 %state)
  call i64 @switch_mode(i64 %mode)
  ret void
}

define internal i1 @is_stopped(ptr %call) {
  %type.at = getelementptr i64, ptr %call, i64 $call_exception
  %type = load atomic ptr, ptr %type.at monotonic, align 8
  %stopped = icmp ne ptr %type, null
  ret i1 %stopped
}

; Move this thread's exception into the call block, unless one is there. The GIL is held.
define internal void @stop(ptr %call) {
entry:
  %stopped = call i1 @is_stopped(ptr %call)
  br i1 %stopped, label %drop, label %keep
drop:
  call void @PyErr_Clear()
  ret void
keep:
  %type.at = getelementptr i64, ptr %call, i64 $call_exception
  %value.at = getelementptr i64, ptr %call, i64 $call_value
  %traceback.at = getelementptr i64, ptr %call, i64 $call_traceback
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  ret void
}

define void @plait_print(ptr %call, i64 %site, ptr %values) {
entry:
  %stopped = call i1 @is_stopped(ptr %call)
  br i1 %stopped, label %done, label %print
print:
  %printer.at = getelementptr i64, ptr %call, i64 $call_printer
  %printer = load ptr, ptr %printer.at
  %gil = call %Visit @enter_python()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %printer, ptr @two_integers, i64 %site, ptr %values)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %stop, label %release
stop:
  call void @stop(ptr %call)
  br label %release
release:
  call void @Py_DecRef(ptr %result)
  call void @leave_python(%Visit %gil)
  br label %done
done:
  ret void
}

; Run a version, which is compiled first if no thread has come here before. Gives 1 if the call must stop.
define i32 @plait_invoke(ptr %slot, ptr %environment, ptr %call, i64 %task) {
entry:
  %known = load atomic ptr, ptr %slot acquire, align 8
  %missing = icmp eq ptr %known, null
  br i1 %missing, label %ask, label %run
run:
  %status = tail call i32 %known(ptr %environment, ptr %call, i64 %task)
  ret i32 %status
ask:
  %outcome = tail call i32 @compile_and_invoke(ptr %slot, ptr %environment, ptr %call, i64 %task)
  ret i32 %outcome
}

define internal i32 @compile_and_invoke(ptr %slot, ptr %environment, ptr %call, i64 %task) {
entry:
  %stopped = call i1 @is_stopped(ptr %call)
  br i1 %stopped, label %failed, label %compile
compile:
  %function.at = getelementptr %Slot, ptr %slot, i32 0, i32 1
  %function = load ptr, ptr %function.at
  %gil = call %Visit @enter_python()
  %result = call ptr @PyObject_CallNoArgs(ptr %function)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %stop, label %run
stop:
  call void @stop(ptr %call)
  call void @leave_python(%Visit %gil)
  br label %failed
failed:
  ret i32 1
run:
  %code = call ptr @PyLong_AsVoidPtr(ptr %result)
  call void @Py_DecRef(ptr %result)
  call void @leave_python(%Visit %gil)
  store atomic ptr %code, ptr %slot release, align 8
  %status = call i32 %code(ptr %environment, ptr %call, i64 %task)
  ret i32 %status
}

; `group.grow(count)` of a tree's `PoolGroup`, or 0. A signal handler may raise in there. That stops the call, but the
; method is tried again, because a list that has counted a cell must get a chunk for it.
define i64 @plait_grow(ptr %call, ptr %group, i64 %count) {
entry:
  %gil = call %Visit @enter_python()
  br label %try
try:
  %tries = phi i64 [ 1, %entry ], [ %next, %stop ]
  %result = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(ptr %group, ptr @grow, ptr @one_integer, i64 %count)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %stop, label %unbox
stop:
  call void @stop(ptr %call)
  %next = add i64 %tries, 1
  %again = icmp slt i64 %tries, 4
  br i1 %again, label %try, label %release
unbox:
  %number = call i64 @PyLong_AsLongLong(ptr %result)
  call void @Py_DecRef(ptr %result)
  br label %release
release:
  %backed = phi i64 [ 0, %stop ], [ %number, %unbox ]
  call void @leave_python(%Visit %gil)
  ret i64 %backed
}

; Whether the call must stop. On the main thread this runs Python's signal handlers, once in each 2^27 ns.
define i32 @plait_poll(ptr %call) {
entry:
  %time = alloca [2 x i64]
  %thread = call i32 @PyThread_get_thread_ident()
  %main = load i32, ptr @plait_main_thread
  %is_main = icmp eq i32 %thread, %main
  br i1 %is_main, label %clock, label %done
clock:
  call i32 @timespec_get(ptr %time, i32 1)
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i32, ptr %nanoseconds.at
  %seconds = load i32, ptr %time
  %eighths = shl i32 %seconds, 3
  %eighth = lshr i32 %nanoseconds, 27
  %tick = or i32 %eighths, %eighth
  %last = load i32, ptr @polled
  %recent = icmp eq i32 %tick, %last
  br i1 %recent, label %done, label %look
look:
  store i32 %tick, ptr @polled
  %gil = call %Visit @enter_python()
  %status = call i32 @PyErr_CheckSignals()
  %raised = icmp slt i32 %status, 0
  br i1 %raised, label %stop, label %release
stop:
  call void @stop(ptr %call)
  br label %release
release:
  call void @leave_python(%Visit %gil)
  br label %done
done:
  %stopped = call i1 @is_stopped(ptr %call)
  %answer = zext i1 %stopped to i32
  ret i32 %answer
}
