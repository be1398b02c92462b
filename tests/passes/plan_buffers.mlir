// RUN: lamina opt %s --pass fuse --pass plan-buffers | filecheck %s

// The input is copied once, to the output, and each step then changes one element of it.
// CHECK-LABEL: func.func @updates_in_place
// CHECK-SAME: workspace_bytes = 0
// CHECK: "lamina.copy"
// CHECK: "laminax.for"
// CHECK-NOT: "lamina.copy"
// CHECK-NOT: spares
func.func @updates_in_place(%x: tensor<100xf32>, %one: tensor<1xf32>, %from: tensor<i64>, %to: tensor<i64>) -> tensor<100xf32> {
  %r = "laminax.for"(%from, %to, %x) ({
  ^body(%i: tensor<i64>, %a: tensor<100xf32>):
    %b = "laminax.dynamic_update_slice"(%a, %one, %i) : (tensor<100xf32>, tensor<1xf32>, tensor<i64>) -> tensor<100xf32>
    "laminax.yield"(%b) : (tensor<100xf32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<100xf32>) -> tensor<100xf32>
  return %r : tensor<100xf32>
}

// Each step reads all of its carry, so it writes to a second buffer and the two swap.
// CHECK-LABEL: func.func @swaps
// CHECK: "laminax.for"
// CHECK-NOT: "lamina.copy"
// CHECK: spares
func.func @swaps(%x: tensor<100xf32>, %from: tensor<i64>, %to: tensor<i64>) -> tensor<100xf32> {
  %r = "laminax.for"(%from, %to, %x) ({
  ^body(%i: tensor<i64>, %a: tensor<100xf32>):
    %b = "lamina.reverse"(%a) {axes = array<i64: 0>} : (tensor<100xf32>) -> tensor<100xf32>
    "laminax.yield"(%b) : (tensor<100xf32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<100xf32>) -> tensor<100xf32>
  return %r : tensor<100xf32>
}

// The old value is a result too, so the update needs a copy of it.
// CHECK-LABEL: func.func @old_value_survives
// CHECK: "lamina.exp"
// CHECK: "lamina.copy"
// CHECK: "laminax.dynamic_update_slice"
func.func @old_value_survives(%x: tensor<100xf32>, %one: tensor<1xf32>, %i: tensor<i64>) -> (tensor<100xf32>, tensor<100xf32>) {
  %a = "lamina.exp"(%x) : (tensor<100xf32>) -> tensor<100xf32>
  %b = "laminax.dynamic_update_slice"(%a, %one, %i) : (tensor<100xf32>, tensor<1xf32>, tensor<i64>) -> tensor<100xf32>
  return %a, %b : tensor<100xf32>, tensor<100xf32>
}
