// RUN: lamina opt %s --pass lower-linalg | filecheck %s

// CHECK-LABEL: func.func @a_batch_of_tiny_matrices_is_written_out_for_one
// CHECK: laminax.lanes
// CHECK-NOT: laminax.for
// CHECK-COUNT-3: lamina.sqrt
// CHECK-NOT: lamina.sqrt
// CHECK: count = 100
func.func @a_batch_of_tiny_matrices_is_written_out_for_one(%a: tensor<20x5x3x3xf32>) -> tensor<20x5x3x3xf32> {
  %l = "lamina.cholesky"(%a) : (tensor<20x5x3x3xf32>) -> tensor<20x5x3x3xf32>
  return %l : tensor<20x5x3x3xf32>
}

// CHECK-LABEL: func.func @a_small_matrix_gets_a_loop
// CHECK-NOT: laminax.lanes
// CHECK: laminax.for
// CHECK: lamina.sqrt
// CHECK-NOT: laminax.lapack
func.func @a_small_matrix_gets_a_loop(%a: tensor<10x10xf64>) -> tensor<10x10xf64> {
  %l = "lamina.cholesky"(%a) : (tensor<10x10xf64>) -> tensor<10x10xf64>
  return %l : tensor<10x10xf64>
}

// CHECK-LABEL: func.func @a_large_spectrum_goes_to_lapack
// CHECK: routine = "zheevd"
func.func @a_large_spectrum_goes_to_lapack(%a: tensor<100x100xcomplex<f64>>) -> tensor<100xf64> {
  %w = "laminax.eigh"(%a) {vectors = false} : (tensor<100x100xcomplex<f64>>) -> tensor<100xf64>
  return %w : tensor<100xf64>
}

// CHECK-LABEL: func.func @a_large_complex_factorisation_stays
// CHECK-NEXT: lamina.cholesky
// CHECK-NEXT: return
func.func @a_large_complex_factorisation_stays(%a: tensor<100x100xcomplex<f64>>) -> tensor<100x100xcomplex<f64>> {
  %l = "lamina.cholesky"(%a) : (tensor<100x100xcomplex<f64>>) -> tensor<100x100xcomplex<f64>>
  return %l : tensor<100x100xcomplex<f64>>
}

// CHECK-LABEL: func.func @a_large_real_one_stays
// CHECK-NEXT: lamina.cholesky
// CHECK-NEXT: return
func.func @a_large_real_one_stays(%a: tensor<100x100xf64>) -> tensor<100x100xf64> {
  %l = "lamina.cholesky"(%a) : (tensor<100x100xf64>) -> tensor<100x100xf64>
  return %l : tensor<100x100xf64>
}
