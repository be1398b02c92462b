// RUN: lamina opt %s --pass stack-products | filecheck %s

// CHECK-LABEL: func.func @stacked
// CHECK: "laminax.for"
// CHECK-NOT: "lamina.dot_general"
// CHECK: "laminax.yield"
// CHECK: "lamina.dot_general"{{.*}}lhs_contract = array<i64: 0, 1>
// CHECK-NEXT: "lamina.add"(%arg0
func.func @stacked(%arg0: tensor<32x32xf32>, %arg1: tensor<10x4x32xf32>) -> tensor<32x32xf32> {
  %0 = "lamina.constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64>
  %1 = "lamina.constant"() {value = dense<10> : tensor<i64>} : () -> tensor<i64>
  %2 = "laminax.for"(%0, %1, %arg0) ({
  ^bb0(%arg2: tensor<i64>, %arg3: tensor<32x32xf32>):
    %3 = "laminax.dynamic_slice"(%arg1, %arg2, %0, %0) {sizes = array<i64: 1, 4, 32>} : (tensor<10x4x32xf32>, tensor<i64>, tensor<i64>, tensor<i64>) -> tensor<1x4x32xf32>
    %4 = "lamina.reshape"(%3) {shape = array<i64: 4, 32>} : (tensor<1x4x32xf32>) -> tensor<4x32xf32>
    %5 = "lamina.dot_general"(%4, %4) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 0>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<4x32xf32>, tensor<4x32xf32>) -> tensor<32x32xf32>
    %6 = "lamina.add"(%arg3, %5) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
    "laminax.yield"(%6) : (tensor<32x32xf32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<32x32xf32>) -> tensor<32x32xf32>
  return %2 : tensor<32x32xf32>
}

// A total that the steps read must be kept up to date.
// CHECK-LABEL: func.func @read
// CHECK: "lamina.add"
// CHECK-NEXT: "laminax.yield"
// CHECK-NOT: "lamina.dot_general"
func.func @read(%arg0: tensor<32x32xf32>, %arg1: tensor<10x4x32xf32>) -> tensor<32x32xf32> {
  %0 = "lamina.constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64>
  %1 = "lamina.constant"() {value = dense<10> : tensor<i64>} : () -> tensor<i64>
  %2 = "laminax.for"(%0, %1, %arg0) ({
  ^bb0(%arg2: tensor<i64>, %arg3: tensor<32x32xf32>):
    %3 = "laminax.dynamic_slice"(%arg1, %arg2, %0, %0) {sizes = array<i64: 1, 4, 32>} : (tensor<10x4x32xf32>, tensor<i64>, tensor<i64>, tensor<i64>) -> tensor<1x4x32xf32>
    %4 = "lamina.reshape"(%3) {shape = array<i64: 4, 32>} : (tensor<1x4x32xf32>) -> tensor<4x32xf32>
    %5 = "lamina.dot_general"(%arg3, %4) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 0>, rhs_batch = array<i64>, rhs_contract = array<i64: 1>} : (tensor<32x32xf32>, tensor<4x32xf32>) -> tensor<32x4xf32>
    %6 = "lamina.dot_general"(%5, %4) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<32x4xf32>, tensor<4x32xf32>) -> tensor<32x32xf32>
    %7 = "lamina.add"(%arg3, %6) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
    "laminax.yield"(%7) : (tensor<32x32xf32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<32x32xf32>) -> tensor<32x32xf32>
  return %2 : tensor<32x32xf32>
}
