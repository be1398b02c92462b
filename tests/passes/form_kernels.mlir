// RUN: lamina opt %s --pass form-kernels | filecheck %s

// An expensive value and the sum of it are made in one pass over the data.
// CHECK-LABEL: func.func @two_results
// CHECK: "laminax.kernel"
// CHECK-NEXT: "lamina.exp"
// CHECK-NEXT: "lamina.reduce"
// CHECK-NEXT: "laminax.yield"
// CHECK-NOT: "laminax.kernel"
func.func @two_results(%x: tensor<8x50xf32>) -> (tensor<8x50xf32>, tensor<8xf32>) {
  %e = "lamina.exp"(%x) : (tensor<8x50xf32>) -> tensor<8x50xf32>
  %sum = "lamina.reduce"(%e) {axes = array<i64: 1>, combine = "add"} : (tensor<8x50xf32>) -> tensor<8xf32>
  return %e, %sum : tensor<8x50xf32>, tensor<8xf32>
}

// An expensive value is stored before a broadcast would compute it again and again.
// CHECK-LABEL: func.func @expensive_under_broadcast
// CHECK: "lamina.exp"
// CHECK-NEXT: "laminax.yield"
// CHECK: "lamina.broadcast"
func.func @expensive_under_broadcast(%x: tensor<50xf32>) -> tensor<40x50xf32> {
  %e = "lamina.exp"(%x) : (tensor<50xf32>) -> tensor<50xf32>
  %b = "lamina.broadcast"(%e) {axes = array<i64: 1>, shape = array<i64: 40, 50>} : (tensor<50xf32>) -> tensor<40x50xf32>
  return %b : tensor<40x50xf32>
}

// CHECK-LABEL: func.func @cheap_under_broadcast
// CHECK: "lamina.neg"
// CHECK-NEXT: "lamina.broadcast"
func.func @cheap_under_broadcast(%x: tensor<50xf32>) -> tensor<40x50xf32> {
  %e = "lamina.neg"(%x) : (tensor<50xf32>) -> tensor<50xf32>
  %b = "lamina.broadcast"(%e) {axes = array<i64: 1>, shape = array<i64: 40, 50>} : (tensor<50xf32>) -> tensor<40x50xf32>
  return %b : tensor<40x50xf32>
}

// CHECK-LABEL: func.func @tiny_stays_in_registers
// CHECK-NEXT: "lamina.exp"
// CHECK-NEXT: return
func.func @tiny_stays_in_registers(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %e = "lamina.exp"(%x) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  return %e : tensor<3x3xf32>
}

// The loop is peeled at each piece, which would copy the function five times.
// CHECK-LABEL: func.func @many_pieces_are_joined_apart_from_expensive_work(
// CHECK: laminax.concatenate
// CHECK: laminax.kernel
// CHECK: lamina.tanh
func.func @many_pieces_are_joined_apart_from_expensive_work(%arg0: tensor<500xf32>, %arg1: tensor<500xf32>, %arg2: tensor<500xf32>, %arg3: tensor<500xf32>, %arg4: tensor<500xf32>) -> tensor<2500xf32> {
  %0 = "laminax.concatenate"(%arg0, %arg1, %arg2, %arg3, %arg4) {axis = 0 : i64} : (tensor<500xf32>, tensor<500xf32>, tensor<500xf32>, tensor<500xf32>, tensor<500xf32>) -> tensor<2500xf32>
  %1 = "lamina.tanh"(%0) : (tensor<2500xf32>) -> tensor<2500xf32>
  return %1 : tensor<2500xf32>
}

// CHECK-LABEL: func.func @but_not_from_cheap_work(
// CHECK: laminax.concatenate
// CHECK-NEXT: lamina.neg
func.func @but_not_from_cheap_work(%arg0: tensor<500xf32>, %arg1: tensor<500xf32>, %arg2: tensor<500xf32>, %arg3: tensor<500xf32>, %arg4: tensor<500xf32>) -> tensor<2500xf32> {
  %0 = "laminax.concatenate"(%arg0, %arg1, %arg2, %arg3, %arg4) {axis = 0 : i64} : (tensor<500xf32>, tensor<500xf32>, tensor<500xf32>, tensor<500xf32>, tensor<500xf32>) -> tensor<2500xf32>
  %1 = "lamina.neg"(%0) : (tensor<2500xf32>) -> tensor<2500xf32>
  return %1 : tensor<2500xf32>
}
