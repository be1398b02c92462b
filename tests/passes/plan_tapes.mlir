// RUN: lamina opt %s --pass plan-tapes | filecheck %s

// CHECK-LABEL: func.func @freed_at_each_step
// CHECK-NOT: open_tapes
// CHECK: "laminax.for"
// CHECK: open_tapes"()
// CHECK: tape_write"{{.*}} -> tensor<i64>
// CHECK: tape_read
// CHECK-NEXT: release_tapes
// CHECK-NEXT: "laminax.yield"
func.func @freed_at_each_step(%zero: tensor<i64>, %n: tensor<i64>, %x: tensor<2xf32>) -> tensor<2xf32> {
  %last = "laminax.for"(%zero, %n, %x) ({
  ^bb0(%i: tensor<i64>, %y: tensor<2xf32>):
    %blank = "lamina.blank_tape"() {dtype = !laminax.tape.2xf32} : () -> tensor<!laminax.tape.2xf32>
    %tape = "lamina.tape_write"(%blank, %zero, %y) : (tensor<!laminax.tape.2xf32>, tensor<i64>, tensor<2xf32>) -> tensor<!laminax.tape.2xf32>
    %read = "lamina.tape_read"(%tape, %i) {shape = array<i64: 2>, dtype = f32} : (tensor<!laminax.tape.2xf32>, tensor<i64>) -> tensor<2xf32>
    "laminax.yield"(%read) : (tensor<2xf32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<2xf32>) -> tensor<2xf32>
  return %last : tensor<2xf32>
}

// CHECK-LABEL: func.func @left_to_the_caller
// CHECK-NEXT: open_tapes"(%arg2)
// CHECK-NOT: release_tapes
func.func @left_to_the_caller(%i: tensor<i64>, %inner: tensor<3x!laminax.tape.f32>) -> tensor<!laminax.tape.3xtape.f32> {
  %blank = "lamina.blank_tape"() {dtype = !laminax.tape.3xtape.f32} : () -> tensor<!laminax.tape.3xtape.f32>
  %tape = "lamina.tape_write"(%blank, %i, %inner) : (tensor<!laminax.tape.3xtape.f32>, tensor<i64>, tensor<3x!laminax.tape.f32>) -> tensor<!laminax.tape.3xtape.f32>
  return %tape : tensor<!laminax.tape.3xtape.f32>
}
