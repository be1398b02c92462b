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

// CHECK-LABEL: func.func @a_batch_reaches_its_routine_interleaved(
// CHECK-NEXT: "laminax.lanes"(%arg0)
// CHECK-NOT: lamina.slice
// CHECK: lamina.cholesky{{.*}}in_pairs = true{{.*}}tensor<20x40xf32>
// CHECK-NOT: concatenate
// CHECK: return
func.func @a_batch_reaches_its_routine_interleaved(%arg0: tensor<3x20x20xcomplex<f32>>) -> tensor<3x20x20xcomplex<f32>> {
  %0 = "laminax.lanes"(%arg0) ({
  ^bb0(%a: tensor<20x20xcomplex<f32>>):
    %l = "lamina.cholesky"(%a) : (tensor<20x20xcomplex<f32>>) -> tensor<20x20xcomplex<f32>>
    "laminax.yield"(%l) : (tensor<20x20xcomplex<f32>>) -> ()
  }) {count = 3 : i64} : (tensor<3x20x20xcomplex<f32>>) -> tensor<3x20x20xcomplex<f32>>
  return %0 : tensor<3x20x20xcomplex<f32>>
}
