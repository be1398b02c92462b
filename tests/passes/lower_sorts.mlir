// RUN: lamina opt %s --pass lower-sorts | filecheck %s

// CHECK-LABEL: func.func @rows_become_lanes(
// CHECK: laminax.lanes
// CHECK: "lamina.sort"({{.*}}) : (tensor<100xf32>)
func.func @rows_become_lanes(%arg0: tensor<2x4x100xf32>) -> tensor<2x4x100xf32> {
  %0 = "lamina.sort"(%arg0) : (tensor<2x4x100xf32>) -> tensor<2x4x100xf32>
  return %0 : tensor<2x4x100xf32>
}

// CHECK-LABEL: func.func @argsort_sorts_keys_above_positions(
// CHECK: lamina.ordinal
// CHECK: "lamina.sort"({{.*}}) : (tensor<100xi64>)
// CHECK-NOT: lamina.sort
// CHECK: return
func.func @argsort_sorts_keys_above_positions(%arg0: tensor<100xf32>) -> tensor<100xi32> {
  %0 = "lamina.argsort"(%arg0) : (tensor<100xf32>) -> tensor<100xi32>
  return %0 : tensor<100xi32>
}

// CHECK-LABEL: func.func @a_small_k_stays(
// CHECK-NEXT: laminax.top_k
// CHECK-NEXT: return
func.func @a_small_k_stays(%arg0: tensor<100xf32>) -> tensor<5xf32> {
  %0, %1 = "laminax.top_k"(%arg0) {k = 5} : (tensor<100xf32>) -> (tensor<5xf32>, tensor<5xi32>)
  return %0 : tensor<5xf32>
}

// CHECK-LABEL: func.func @a_large_k_sorts(
// CHECK-NOT: top_k
// CHECK: lamina.sort
func.func @a_large_k_sorts(%arg0: tensor<100xf32>) -> tensor<50xf32> {
  %0, %1 = "laminax.top_k"(%arg0) {k = 50} : (tensor<100xf32>) -> (tensor<50xf32>, tensor<50xi32>)
  return %0 : tensor<50xf32>
}
