// RUN: lamina opt %s --pass partition | filecheck %s

// The layout spreads back to both arguments, and a contracted axis costs one reduction.
// CHECK-LABEL: func.func @contracted
// CHECK-SAME: %arg0: tensor<6x2xf32>, %arg1: tensor<2x5xf32>
// CHECK-NEXT: lamina.dot_general
// CHECK-NEXT: "lamina.all_reduce"{{.*}}size = 4 : i64, stride = 1
// CHECK-NEXT: return
func.func @contracted(%a: tensor<6x8xf32>, %b: tensor<8x5xf32>) -> tensor<6x5xf32> attributes {annotations = {devices = 4}} {
  %cut = "lamina.constrain"(%a) {free = array<i64>, layout = [array<i64>, array<i64: 1, 4>]} : (tensor<6x8xf32>) -> tensor<6x8xf32>
  %c = "lamina.dot_general"(%cut, %b) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<6x8xf32>, tensor<8x5xf32>) -> tensor<6x5xf32>
  return %c : tensor<6x5xf32>
}

// CHECK-LABEL: func.func @rows_to_columns
// CHECK-NEXT: "lamina.all_to_all"{{.*}}(tensor<2x8xf32>) -> tensor<8x2xf32>
// CHECK-NEXT: return
func.func @rows_to_columns(%x: tensor<8x8xf32>) -> tensor<8x8xf32> attributes {annotations = {devices = 4}} {
  %rows = "lamina.constrain"(%x) {free = array<i64>, layout = [array<i64: 1, 4>, array<i64>]} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %columns = "lamina.constrain"(%rows) {free = array<i64>, layout = [array<i64>, array<i64: 1, 4>]} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %columns : tensor<8x8xf32>
}

// CHECK-LABEL: func.func @gathered_as_a_last_resort
// CHECK-NEXT: lamina.all_gather
// CHECK-NEXT: "lamina.sort"{{.*}}tensor<8xf32>
func.func @gathered_as_a_last_resort(%x: tensor<8xf32>) -> tensor<8xf32> attributes {annotations = {devices = 4}} {
  %cut = "lamina.constrain"(%x) {free = array<i64>, layout = [array<i64: 1, 4>]} : (tensor<8xf32>) -> tensor<8xf32>
  %sorted = "lamina.sort"(%cut) : (tensor<8xf32>) -> tensor<8xf32>
  return %sorted : tensor<8xf32>
}

// CHECK-LABEL: func.func @one_device
// CHECK-NEXT: "lamina.neg"{{.*}}tensor<8xf32>
func.func @one_device(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = "lamina.neg"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
