; The launcher: a built-in function of Python's that does all of a warm call, by following guard programs.
;
; A program tests one specialisation's guards and fills its call block. Its steps are declared by `Step` in
; `frontend/guards.py` and `Native` in `launcher.py`. If none fits, the call goes to Python, which words every error.

declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare void @PyErr_Clear()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare ptr @PyErr_Occurred()
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)  ; much quicker than `PyLong_AsLongLong` for an address
declare void @PyMem_Free(ptr)
declare ptr @PyMem_Malloc(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_GetItem(ptr, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i32 @PySequence_Contains(ptr, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare ptr @numpy_scalar(ptr, ptr, ptr)
declare i32 @plait_enter(ptr, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.abs.i64(i64, i1)
@none = external global i8
@exception_class = external global i8

%Table = type { i64, i64 }                      ; the bytes for registers, those for a block too; then the programs
%Program = type { i64, i64, i64, ptr, %Launch } ; its bytes or 0, positional and all arguments, their keywords; then steps
%Launch = type { ptr, ptr, ptr, i64, i64, [$header_words x i64] }  ; see `_Assembler.finish`
%Step = type { i64, i64, i64, i64, i64 }        ; kind, two operands, a place in the block, a size
%Form = type { ptr, i64, i64, i64 }             ; dtype, log2 of its size, rank, whether it is written; then the axes
%Axis = type { i64, i64, i64, i64, i64 }        ; which, least and most extent, its stride, or else the least one
%Span = type { i64, i64, i64, i64 }             ; a field's place, the axes with strides, their unit, the bytes beyond
%State = type { ptr, ptr, i64, i64 }            ; registers, block, the registers in use, the locks held
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; NumPy's, after the head: data, nd, shape, strides, base, dtype, flags

define ptr @plait_call(ptr %self, ptr %arguments, i64 %positional, ptr %keywords) {
entry:
  %state = alloca %State
  %stack = alloca [1024 x i8], align 16
  %fallback.at = getelementptr i8, ptr %self, i64 $tuple_items
  %bytes.at = getelementptr ptr, ptr %fallback.at, i64 1
  %bytes = load ptr, ptr %bytes.at
  %table.at = getelementptr i8, ptr %bytes, i64 $bytes_items
  %table = load %Table, ptr %table.at
  %registers.size = extractvalue %Table %table, 0
  %size = extractvalue %Table %table, 1
  %is_small = icmp ule i64 %size, 1024
  br i1 %is_small, label %start, label %allocate
allocate:
  %heap = call ptr @PyMem_Malloc(i64 %size)
  br label %start
start:
  %registers = phi ptr [ %stack, %entry ], [ %heap, %allocate ]
  %block = getelementptr i8, ptr %registers, i64 %registers.size
  %first = getelementptr %Table, ptr %table.at, i64 1
  %short = icmp eq ptr %registers, null
  br i1 %short, label %python, label %look
look:
  %program = phi ptr [ %first, %start ], [ %following, %next ]
  %length = load i64, ptr %program
  %end = icmp eq i64 %length, 0
  br i1 %end, label %python, label %count
count:
  %positional.at = getelementptr %Program, ptr %program, i32 0, i32 1
  %its.positional = load i64, ptr %positional.at
  %as_many = icmp eq i64 %its.positional, %positional
  br i1 %as_many, label %name, label %next
name:
  %keywords.at = getelementptr %Program, ptr %program, i32 0, i32 3
  %its.keywords = load ptr, ptr %keywords.at
  %identical = icmp eq ptr %keywords, %its.keywords
  br i1 %identical, label %try, label %compare
compare:
  %same = call i1 @equal(ptr %keywords, ptr %its.keywords)
  br i1 %same, label %try, label %next
try:
  %given.at = getelementptr %Program, ptr %program, i32 0, i32 2
  %given = load i64, ptr %given.at
  %given.size = shl i64 %given, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %registers, ptr %arguments, i64 %given.size, i1 false)
  %state.0 = insertvalue %State zeroinitializer, ptr %registers, 0
  %state.1 = insertvalue %State %state.0, ptr %block, 1
  %state.2 = insertvalue %State %state.1, i64 %given, 2
  store %State %state.2, ptr %state
  %steps = getelementptr %Program, ptr %program, i64 1
  %outcome = call i32 @follow(ptr %steps, ptr %state)
  switch i32 %outcome, label %missed [ i32 1, label %fits  i32 -1, label %done ]
missed:
  ; Whatever failed here, such as a deleted attribute, fails again in Python, which can say where.
  %error = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %error, null
  br i1 %clean, label %retry, label %sort
sort:
  %matches = call i32 @PyErr_ExceptionMatches(ptr @exception_class)
  %is_interrupt = icmp eq i32 %matches, 0
  br i1 %is_interrupt, label %done, label %forget
forget:
  call void @PyErr_Clear()
  br label %retry
retry:
  call void @release(ptr %state, i64 %given)
  br label %next
next:
  %following = getelementptr i8, ptr %program, i64 %length
  br label %look
fits:
  %launch = getelementptr %Program, ptr %program, i32 0, i32 4
  %returned = call ptr @launch(ptr %launch, ptr %state)
  br label %done
done:
  %result = phi ptr [ %returned, %fits ], [ null, %try ], [ null, %sort ]
  call void @release(ptr %state, i64 %given)
  br label %leave
python:
  %fallback = load ptr, ptr %fallback.at
  %slowly = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %arguments, i64 %positional, ptr %keywords)
  br label %leave
leave:
  %answer = phi ptr [ %result, %done ], [ %slowly, %python ]
  br i1 %is_small, label %return, label %free
free:
  call void @PyMem_Free(ptr %registers)
  br label %return
return:
  ret ptr %answer
}

; Take the steps. Gives 1 if the program fits, 0 if not, and -1 if waiting for a lock raised an exception.
define internal i32 @follow(ptr %steps, ptr %state) {
entry:
  %overflow.at = alloca i32
  %start = load %State, ptr %state
  %registers = extractvalue %State %start, 0
  %block = extractvalue %State %start, 1
  br label %fetch
fetch:
  %step.at = phi ptr [ %steps, %entry ], [ %following, %judge ]
  %following = getelementptr %Step, ptr %step.at, i64 1
  %step = load %Step, ptr %step.at
  %kind = extractvalue %Step %step, 0
  %position = extractvalue %Step %step, 3
  %size = extractvalue %Step %step, 4
  %place = getelementptr i64, ptr %block, i64 %position
  ; A small operand is a register's number, and any other is an address.
  %a.word = extractvalue %Step %step, 1
  %a.is_register = icmp ult i64 %a.word, $most_registers
  %a.register = getelementptr ptr, ptr %registers, i64 %a.word
  %a.constant = getelementptr %Step, ptr %step.at, i32 0, i32 1
  %a.at = select i1 %a.is_register, ptr %a.register, ptr %a.constant
  %a = load ptr, ptr %a.at
  %b.word = extractvalue %Step %step, 2
  %b.is_register = icmp ult i64 %b.word, $most_registers
  %b.register = getelementptr ptr, ptr %registers, i64 %b.word
  %b.constant = getelementptr %Step, ptr %step.at, i32 0, i32 2
  %b.at = select i1 %b.is_register, ptr %b.register, ptr %b.constant
  %b = load ptr, ptr %b.at
  %slot = getelementptr i8, ptr %a, i64 %size
  ; A step that has no block here fails, which leaves the call to Python.
  switch i64 %kind, label %missed [
    i64 $attribute, label %attribute  i64 $item, label %item        i64 $call, label %call
    i64 $is, label %is                i64 $is_not, label %is_not    i64 $below, label %below
    i64 $type, label %type            i64 $equal, label %equal      i64 $lacks, label %lacks
    i64 $flag, label %flag            i64 $integer, label %integer  i64 $scalar, label %scalar
    i64 $words, label %words          i64 $array, label %array      i64 $lock, label %lock
    i64 $holds, label %member_is      i64 $same_bits, label %same_bits  i64 $apart, label %apart
    i64 $word, label %word_is         i64 $run, label %fits
  ]
attribute:
  %member = call ptr @PyObject_GetAttr(ptr %a, ptr %b)
  br label %keep
item:
  %element = call ptr @PyObject_GetItem(ptr %a, ptr %b)
  br label %keep
call:
  %answer = call ptr @PyObject_CallOneArg(ptr %b, ptr %a)
  br label %keep
keep:
  %found = phi ptr [ %member, %attribute ], [ %element, %item ], [ %answer, %call ]
  call void @push(ptr %state, ptr %found)
  %keep.holds = icmp ne ptr %found, null
  br label %judge
is:
  %is.holds = icmp eq ptr %a, %b
  br label %judge
is_not:
  %is_not.holds = icmp ne ptr %a, %b
  br label %judge
member_is:
  %kept = load ptr, ptr %slot
  %member_is.holds = icmp eq ptr %kept, %b
  br label %judge
below:
  %below.holds = icmp ult ptr %a, %b
  br label %judge
type:
  %class.at = getelementptr i8, ptr %a, i64 $type_offset
  %class = load ptr, ptr %class.at
  %type.holds = icmp eq ptr %class, %b
  br label %judge
equal:
  %equal.holds = call i1 @equal(ptr %a, ptr %b)
  br label %judge
same_bits:
  ; An object's size is a whole number of words, so a word can be read. Its high bytes may be padding.
  %a.value.at = getelementptr i8, ptr %a, i64 $head_size
  %b.value.at = getelementptr i8, ptr %b, i64 $head_size
  %a.value = load i64, ptr %a.value.at
  %b.value = load i64, ptr %b.value.at
  %difference = xor i64 %a.value, %b.value
  %bits = shl i64 %size, 3
  %padding = sub i64 64, %bits
  %significant = shl i64 %difference, %padding
  %same_bits.holds = icmp eq i64 %significant, 0
  br label %judge
lacks:
  %contains = call i32 @PySequence_Contains(ptr %a, ptr %b)
  %lacks.holds = icmp eq i32 %contains, 0
  br label %judge
flag:
  %word = load i64, ptr %a
  %flag.holds = icmp ne i64 %word, 0
  br label %judge
integer:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %a, ptr %overflow.at)  ; `a` is an `int`, so this cannot raise
  store i64 %number, ptr %place
  %overflow = load i32, ptr %overflow.at
  %integer.holds = icmp eq i32 %overflow, 0
  br label %judge
scalar:
  %value.at = getelementptr i8, ptr %a, i64 $head_size
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %value.at, i64 %size, i1 false)
  br label %judge
words:
  %tuple = load ptr, ptr %slot
  %count.at = getelementptr i8, ptr %tuple, i64 $head_size
  %count = load i64, ptr %count.at
  %items = getelementptr i8, ptr %tuple, i64 $tuple_items
  br label %unbox
unbox:
  %k = phi i64 [ 0, %words ], [ %k.next, %unbox ]
  %boxed.at = getelementptr ptr, ptr %items, i64 %k
  %boxed = load ptr, ptr %boxed.at
  %unboxed = call i64 @PyLong_AsLongLongAndOverflow(ptr %boxed, ptr %overflow.at)
  %k.place = getelementptr i64, ptr %place, i64 %k
  store i64 %unboxed, ptr %k.place
  %k.next = add i64 %k, 1
  %more = icmp slt i64 %k.next, %count
  br i1 %more, label %unbox, label %judge
array:
  %array.holds = call i1 @read_array(ptr %a, ptr %b, ptr %place)
  br label %judge
word_is:
  %minuend = load i64, ptr %place
  %other.at = getelementptr i64, ptr %block, i64 %size
  %other = load i64, ptr %other.at
  %is_alone = icmp eq i64 %size, 0
  %subtrahend = select i1 %is_alone, i64 0, i64 %other
  %gap = sub i64 %minuend, %subtrahend
  %expected = load i64, ptr %a
  %word_is.holds = icmp eq i64 %gap, %expected
  br label %judge
apart:
  %a.span = call { i64, i64 } @span(ptr %a, ptr %block)
  %b.span = call { i64, i64 } @span(ptr %b, ptr %block)
  %a.low = extractvalue { i64, i64 } %a.span, 0
  %a.high = extractvalue { i64, i64 } %a.span, 1
  %b.low = extractvalue { i64, i64 } %b.span, 0
  %b.high = extractvalue { i64, i64 } %b.span, 1
  %a.is_first = icmp sle i64 %a.high, %b.low
  %b.is_first = icmp sle i64 %b.high, %a.low
  %apart.holds = or i1 %a.is_first, %b.is_first
  br label %judge
lock:
  %taken = call ptr @PyObject_CallNoArgs(ptr %a)
  %interrupted = icmp eq ptr %taken, null
  br i1 %interrupted, label %raised, label %hold
hold:
  call void @Py_DecRef(ptr %taken)
  call void @Py_IncRef(ptr %b)
  call void @push(ptr %state, ptr %b)
  %held.at = getelementptr %State, ptr %state, i32 0, i32 3
  %held = load i64, ptr %held.at
  %held.more = add i64 %held, 1
  store i64 %held.more, ptr %held.at
  br label %judge
judge:
  %holds = phi i1 [ %keep.holds, %keep ], [ %is.holds, %is ], [ %is_not.holds, %is_not ], [ %below.holds, %below ],
                  [ %type.holds, %type ], [ %equal.holds, %equal ], [ %lacks.holds, %lacks ], [ %flag.holds, %flag ],
                  [ %integer.holds, %integer ], [ true, %scalar ], [ true, %unbox ], [ %same_bits.holds, %same_bits ],
                  [ %array.holds, %array ], [ true, %hold ], [ %member_is.holds, %member_is ],
                  [ %word_is.holds, %word_is ], [ %apart.holds, %apart ]
  br i1 %holds, label %fetch, label %missed
missed:
  ret i32 0
fits:
  ret i32 1
raised:
  ret i32 -1
}

; The addresses between which a field lies, as `storage.span` gives them.
define internal { i64, i64 } @span(ptr %span.at, ptr %block) {
entry:
  %span = load %Span, ptr %span.at
  %place = extractvalue %Span %span, 0
  %axes = extractvalue %Span %span, 1
  %unit = extractvalue %Span %span, 2
  %size = extractvalue %Span %span, 3
  %words = getelementptr i64, ptr %block, i64 %place
  %data = load i64, ptr %words
  %end = add i64 %data, %size
  br label %next
next:
  %axis = phi i64 [ 0, %entry ], [ %following, %widen ]
  %low = phi i64 [ %data, %entry ], [ %lower, %widen ]
  %high = phi i64 [ %end, %entry ], [ %higher, %widen ]
  %more = icmp slt i64 %axis, %axes
  br i1 %more, label %widen, label %done
widen:
  %its.words = getelementptr [$axis_words x i64], ptr %words, i64 %axis
  %extent.at = getelementptr i64, ptr %its.words, i64 $word_extent
  %stride.at = getelementptr i64, ptr %its.words, i64 $word_stride
  %extent = load i64, ptr %extent.at
  %stride = load i64, ptr %stride.at
  %last = sub i64 %extent, 1
  %step = mul i64 %stride, %unit
  %reach = mul i64 %last, %step
  %sign = ashr i64 %reach, 63
  %down = and i64 %reach, %sign
  %up = sub i64 %reach, %down
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %following = add i64 %axis, 1
  br label %next
done:
  %first = insertvalue { i64, i64 } poison, i64 %low, 0
  %both = insertvalue { i64, i64 } %first, i64 %high, 1
  ret { i64, i64 } %both
}

; Whether two objects, or nulls, are one, or else are of one type and equal.
define internal i1 @equal(ptr %a, ptr %b) {
entry:
  %same = icmp eq ptr %a, %b
  %a.null = icmp eq ptr %a, null
  %b.null = icmp eq ptr %b, null
  %null = or i1 %a.null, %b.null
  %settled = or i1 %same, %null
  br i1 %settled, label %done, label %types
types:
  %a.type.at = getelementptr i8, ptr %a, i64 $type_offset
  %b.type.at = getelementptr i8, ptr %b, i64 $type_offset
  %a.type = load ptr, ptr %a.type.at
  %b.type = load ptr, ptr %b.type.at
  %alike = icmp eq ptr %a.type, %b.type
  br i1 %alike, label %compare, label %done
compare:
  %answer = call i32 @PyObject_RichCompareBool(ptr %a, ptr %b, i32 2)  ; Py_EQ
  %equal = icmp eq i32 %answer, 1
  ret i1 %equal
done:
  ret i1 %same
}

; Write the words of a NumPy array, if it has a form. The axes come by rising stride.
define internal i1 @read_array(ptr %object, ptr %form.at, ptr %words) {
entry:
  %array.at = getelementptr i8, ptr %object, i64 $head_size
  %array = load %Array, ptr %array.at
  %form = load %Form, ptr %form.at
  %dtype = extractvalue %Array %array, 5
  %its.dtype = extractvalue %Form %form, 0
  %shift = extractvalue %Form %form, 1
  %rank = extractvalue %Form %form, 2
  %written.word = extractvalue %Form %form, 3
  %written = icmp ne i64 %written.word, 0
  %nd = extractvalue %Array %array, 1
  %nd.wide = sext i32 %nd to i64
  %has_rank = icmp eq i64 %nd.wide, %rank
  %flags = extractvalue %Array %array, 6
  %writeable = and i32 %flags, $writeable
  %read_only = icmp eq i32 %writeable, 0
  %forbidden = and i1 %written, %read_only
  %may_fit = select i1 %forbidden, i1 false, i1 %has_rank
  %data = extractvalue %Array %array, 0
  %shape = extractvalue %Array %array, 2
  %strides = extractvalue %Array %array, 3
  %data.at = getelementptr i64, ptr %words, i64 $word_data
  %header.at = getelementptr i64, ptr %words, i64 $word_header
  store ptr %data, ptr %data.at
  store i64 0, ptr %header.at
  %axes = getelementptr %Form, ptr %form.at, i64 1
  br i1 %may_fit, label %next, label %no
next:
  %k = phi i64 [ 0, %entry ], [ %k.next, %axis ]
  %previous = phi i64 [ 0, %entry ], [ %step, %axis ]
  %reach = phi i64 [ 1, %entry ], [ %reach.next, %axis ]
  %end = icmp eq i64 %k, %rank
  br i1 %end, label %yes, label %axis
axis:
  %k.next = add i64 %k, 1
  %rule.at = getelementptr %Axis, ptr %axes, i64 %k
  %rule = load %Axis, ptr %rule.at
  %which = extractvalue %Axis %rule, 0
  %shortest = extractvalue %Axis %rule, 1
  %longest = extractvalue %Axis %rule, 2
  %fixed = extractvalue %Axis %rule, 3
  %least = extractvalue %Axis %rule, 4
  %extent.at = getelementptr i64, ptr %shape, i64 %which
  %extent = load i64, ptr %extent.at
  %long_enough = icmp sge i64 %extent, %shortest
  %short_enough = icmp sle i64 %extent, %longest
  %has_extent = and i1 %long_enough, %short_enough
  %moves = icmp sgt i64 %extent, 1
  %bytes.at = getelementptr i64, ptr %strides, i64 %which
  %bytes.given = load i64, ptr %bytes.at
  %bytes = select i1 %moves, i64 %bytes.given, i64 0
  %stride = ashr i64 %bytes, %shift
  %bytes.again = shl i64 %stride, %shift
  %is_whole = icmp eq i64 %bytes, %bytes.again
  %step = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %is_fixed = icmp eq i64 %least, 0
  %as_fixed = icmp eq i64 %stride, %fixed
  %large_enough = icmp uge i64 %step, %least
  %rises = icmp uge i64 %step, %previous
  %as_free = and i1 %large_enough, %rises
  %has_stride = select i1 %is_fixed, i1 %as_fixed, i1 %as_free
  %must_nest = and i1 %written, %moves
  %nests = icmp uge i64 %step, %reach
  %is_apart = select i1 %must_nest, i1 %nests, i1 true
  %last = sub i64 %extent, 1
  %span = mul i64 %last, %step
  %reach.next = add i64 %reach, %span
  %small_step = icmp ult i64 %step, $narrow_limit
  %small_reach = icmp ult i64 %reach.next, $narrow_limit
  %is_narrow = and i1 %small_step, %small_reach
  %fits.1 = and i1 %has_extent, %is_whole
  %fits.2 = and i1 %has_stride, %is_apart
  %fits.3 = and i1 %fits.1, %fits.2
  %fits = and i1 %fits.3, %is_narrow
  %its.words = getelementptr [$axis_words x i64], ptr %words, i64 %which
  %extent.to = getelementptr i64, ptr %its.words, i64 $word_extent
  %origin.to = getelementptr i64, ptr %its.words, i64 $word_origin
  %stride.to = getelementptr i64, ptr %its.words, i64 $word_stride
  store i64 %extent, ptr %extent.to
  store i64 0, ptr %origin.to
  store i64 %stride, ptr %stride.to
  br i1 %fits, label %next, label %no
yes:
  %has_dtype = call i1 @equal(ptr %dtype, ptr %its.dtype)
  ret i1 %has_dtype
no:
  ret i1 false
}

; Run the kernel, and give what the call returns, or null. Without a kernel, Python gets the block to run.
define internal ptr @launch(ptr %launch.at, ptr %state) {
entry:
  %launch = load %Launch, ptr %launch.at
  %kernel = extractvalue %Launch %launch, 0
  %finish = extractvalue %Launch %launch, 1
  %returns = extractvalue %Launch %launch, 2
  %result.position = extractvalue %Launch %launch, 3
  %block.size = extractvalue %Launch %launch, 4
  %header = extractvalue %Launch %launch, 5
  %block.at = getelementptr %State, ptr %state, i32 0, i32 1
  %block = load ptr, ptr %block.at
  store [$header_words x i64] %header, ptr %block
  %defers = icmp eq ptr %kernel, null
  br i1 %defers, label %python, label %run
run:
  %status = call i32 @plait_enter(ptr %kernel, ptr %block)
  call void @unlock(ptr %state)
  switch i32 %status, label %python [ i32 0, label %ended  i32 -1, label %raised ]
ended:
  %is_none = icmp eq ptr %returns, @none
  br i1 %is_none, label %nothing, label %something
nothing:
  call void @Py_IncRef(ptr @none)
  ret ptr @none
something:
  %is_scalar = icmp ne ptr %returns, null
  br i1 %is_scalar, label %scalar, label %python
scalar:
  %value.at = getelementptr i64, ptr %block, i64 %result.position
  %value = call ptr @numpy_scalar(ptr %value.at, ptr %returns, ptr null)
  ret ptr %value
python:
  %copy = call ptr @PyBytes_FromStringAndSize(ptr %block, i64 %block.size)
  %short = icmp eq ptr %copy, null
  br i1 %short, label %raised, label %call
call:
  call void @push(ptr %state, ptr %copy)
  %now = load %State, ptr %state
  %registers = extractvalue %State %now, 0
  %used = extractvalue %State %now, 2
  %result = call ptr @PyObject_Vectorcall(ptr %finish, ptr %registers, i64 %used, ptr null)
  ret ptr %result
raised:
  ret ptr null
}

; Give a new reference, or null, to the next register.
define internal void @push(ptr %state, ptr %object) {
  %registers = load ptr, ptr %state
  %used.at = getelementptr %State, ptr %state, i32 0, i32 2
  %used = load i64, ptr %used.at
  %register = getelementptr ptr, ptr %registers, i64 %used
  store ptr %object, ptr %register
  %more = add i64 %used, 1
  store i64 %more, ptr %used.at
  ret void
}

; Locks are taken last, so the top registers hold their `release` methods. An exception that is set stays set.
define internal void @unlock(ptr %state) {
entry:
  %type.at = alloca ptr
  %value.at = alloca ptr
  %traceback.at = alloca ptr
  %now = load %State, ptr %state
  %registers = extractvalue %State %now, 0
  %used = extractvalue %State %now, 2
  %held = extractvalue %State %now, 3
  %any = icmp ne i64 %held, 0
  br i1 %any, label %start, label %done
start:
  %held.at = getelementptr %State, ptr %state, i32 0, i32 3
  store i64 0, ptr %held.at
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  br label %each
each:
  %left = phi i64 [ %held, %start ], [ %fewer, %each ]
  %number = sub i64 %used, %left
  %register = getelementptr ptr, ptr %registers, i64 %number
  %method = load ptr, ptr %register
  %nothing = call ptr @PyObject_CallNoArgs(ptr %method)
  call void @Py_DecRef(ptr %nothing)
  %fewer = sub i64 %left, 1
  %more = icmp ne i64 %fewer, 0
  br i1 %more, label %each, label %restore
restore:
  %type = load ptr, ptr %type.at
  %value = load ptr, ptr %value.at
  %traceback = load ptr, ptr %traceback.at
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  br label %done
done:
  ret void
}

; Drop the locks, and the references of the registers that follow the arguments.
define internal void @release(ptr %state, i64 %given) {
entry:
  call void @unlock(ptr %state)
  %now = load %State, ptr %state
  %registers = extractvalue %State %now, 0
  %used = extractvalue %State %now, 2
  br label %next
next:
  %number = phi i64 [ %given, %entry ], [ %following, %drop ]
  %more = icmp slt i64 %number, %used
  br i1 %more, label %drop, label %done
drop:
  %register = getelementptr ptr, ptr %registers, i64 %number
  %object = load ptr, ptr %register
  call void @Py_DecRef(ptr %object)
  %following = add i64 %number, 1
  br label %next
done:
  ret void
}
