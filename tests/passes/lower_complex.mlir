// RUN: lamina opt %s --pass lower-complex | filecheck %s

// CHECK-LABEL: func.func @the_boundary_keeps_its_bytes(
// CHECK-SAME: %arg0: tensor<4x2xf32>) -> tensor<4x2xf32>
// CHECK-NOT: complex<
// CHECK: lamina.neg
// CHECK: laminax.concatenate
// CHECK-NEXT: return
func.func @the_boundary_keeps_its_bytes(%arg0: tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>> {
  %0 = "lamina.conj"(%arg0) : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  return %0 : tensor<4xcomplex<f32>>
}

// CHECK-LABEL: func.func @an_unused_part_is_not_computed(
// CHECK-NEXT: "lamina.add"(%arg1, %arg1)
// CHECK-NEXT: return
func.func @an_unused_part_is_not_computed(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "lamina.complex"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xcomplex<f32>>
  %1 = "lamina.add"(%0, %0) : (tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  %2 = "lamina.imag"(%1) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
