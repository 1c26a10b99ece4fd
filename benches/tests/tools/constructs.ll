target triple = "x86_64-pc-linux-gnu"

%pair = type { i8, i32 }
%va_list = type { i32, i32, ptr, ptr }

@pairs = internal global [2 x %pair] [%pair { i8 1, i32 -7 }, %pair { i8 2, i32 300 }], align 16
@.str = private unnamed_addr constant [6 x i8] c"%.2f\00\\", align 1
@table = internal constant <{ i8, ptr, ptr }> <{ i8 0, ptr @triangle, ptr getelementptr (i8, ptr @.str, i64 5) }>

define i64 @triangle(i64 noundef %0) {
  br label %2

2:                                                ; preds = %2, %1
  %3 = phi i64 [ 0, %1 ], [ %5, %2 ]
  %4 = phi i64 [ %0, %1 ], [ %6, %2 ]
  %5 = add nsw i64 %3, %4
  %6 = sub i64 %4, 1
  %7 = icmp sgt i64 %6, 0
  br i1 %7, label %2, label %9, !llvm.loop !0

8:                                                ; No predecessors!
  unreachable

9:
  ret i64 %5
}

define i64 @field(i64 %index) {
entry:
  %address = getelementptr inbounds [2 x %pair], ptr @pairs, i64 0, i64 %index, i32 1
  %narrow = load i32, ptr %address, align 4
  %wide = sext i32 %narrow to i64
  ret i64 %wide
}

define i64 @through_table(i64 %n) {
  %function = load ptr, ptr getelementptr inbounds (<{ i8, ptr, ptr }>, ptr @table, i32 0, i32 1)
  %text = load ptr, ptr getelementptr (i8, ptr @table, i64 9)
  %sum = call i64 %function(i64 %n)
  %letter = load volatile i8, ptr %text
  %code = zext i8 %letter to i64
  %result = add i64 %sum, %code
  ret i64 %result
}

define i64 @dense(i64 %key) {
start:
  switch i64 %key, label %other [
    i64 -1, label %end
    i64 0, label %end
    i64 2, label %high
    i64 3, label %high
  ]
high:
  br label %end
other:
  br label %end
end:
  %result = phi i64 [ 10, %start ], [ 10, %start ], [ 30, %high ], [ 99, %other ]
  ret i64 %result
}

define i64 @sparse(i64 %key) {
  switch i64 %key, label %no [
    i64 1, label %yes
    i64 1000, label %yes
  ]
yes:
  ret i64 1
no:
  ret i64 0
}

define i64 @booleans(i64 %n) {
  %odd = trunc i64 %n to i1
  %even = xor i1 %odd, true
  %again = select i1 %even, i1 false, i1 true
  %mask = sext i1 %again to i64
  ret i64 %mask
}

define i64 @wide(i64 %n) {
  %long = zext i64 %n to i128
  %square = mul i128 %long, %long
  %high = lshr i128 %square, 64
  %result = trunc i128 %high to i64
  ret i64 %result
}

define i64 @floats(i64 %n) {
  %single = sitofp i64 %n to float
  %scaled = fmul float %single, 0xC004000000000000
  %double = fpext float %scaled to double
  %is_less = fcmp olt double %double, -1.200000e+01
  %chosen = select i1 %is_less, double %double, double 0.000000e+00
  %byte = fptosi double %chosen to i8
  %result = sext i8 %byte to i64
  ret i64 %result
}

define internal i64 @plus_second(i64 %first, ...) {
  %list = alloca %va_list, align 16
  call void @llvm.va_start.p0(ptr %list)
  %field = getelementptr inbounds nuw %va_list, ptr %list, i32 0, i32 2
  %area = load ptr, ptr %field
  %next = getelementptr i8, ptr %area, i32 8
  %second = load i64, ptr %next
  call void @llvm.va_end.p0(ptr %list)
  %sum = add i64 %first, %second
  ret i64 %sum
}

define i64 @variadic(i64 %n) {
  %sum = call i64 (i64, ...) @plus_second(i64 %n, double 1.0, i64 2)
  ret i64 %sum
}

define i64 @formatted(i64 %n) {
  %buffer = alloca [32 x i8], align 1
  call void @llvm.memset.p0.i64(ptr align 1 %buffer, i8 1, i64 32, i1 false)
  %whole = uitofp i64 %n to double
  %value = fadd double %whole, 5.000000e-01
  %count = call i32 (ptr, i64, ptr, ...) @snprintf(ptr %buffer, i64 32, ptr @.str, double %value) #0
  %length = call i64 @strlen(ptr nonnull dereferenceable(1) %buffer)
  ret i64 %length
}

declare i32 @snprintf(ptr, i64, ptr, ...)
declare i64 @strlen(ptr)
declare void @llvm.va_start.p0(ptr)
declare void @llvm.va_end.p0(ptr)
declare void @llvm.memset.p0.i64(ptr writeonly captures(none), i8, i64, i1 immarg)

attributes #0 = { nounwind }

!0 = distinct !{!0}
