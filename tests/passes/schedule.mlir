// RUN: lamina opt %s --target x86-64-v4 --pass fuse --pass plan-buffers --pass schedule | filecheck %s
// RUN: lamina opt %s --target sm_90 --pass fuse --pass plan-buffers --pass schedule | filecheck %s --check-prefix GPU

// CHECK-LABEL: func.func @dense_axes_are_one_loop
// CHECK: schedule = [{collapse = {axes = array<i64: 0, 1>}}, {vectorise = {axis = 1 : i64
// GPU-LABEL: func.func @dense_axes_are_one_loop
// GPU: bind
func.func @dense_axes_are_one_loop(%x: tensor<40x30xf32>) -> tensor<40x30xf32> {
  %y = "lamina.neg"(%x) : (tensor<40x30xf32>) -> tensor<40x30xf32>
  return %y : tensor<40x30xf32>
}

// Vectors run along the columns, which are dense, and not along the axis that is summed.
// CHECK-LABEL: func.func @column_sums
// CHECK-NOT: collapse
// CHECK: reorder = {axes = array<i64: 1, 0>}}, {vectorise = {axis = 1 : i64
func.func @column_sums(%x: tensor<40x100xf32>) -> tensor<100xf32> {
  %y = "lamina.reduce"(%x) {combine = "add", axes = array<i64: 0>} : (tensor<40x100xf32>) -> tensor<100xf32>
  return %y : tensor<100xf32>
}

// CHECK-LABEL: func.func @a_pad_is_peeled
// CHECK: peel = {at = array<i64: 16, 192>
func.func @a_pad_is_peeled(%x: tensor<200xf32>, %fill: tensor<f32>) -> tensor<202xf32> {
  %y = "lamina.pad"(%x, %fill) {low = array<i64: 1>, high = array<i64: 1>} : (tensor<200xf32>, tensor<f32>) -> tensor<202xf32>
  return %y : tensor<202xf32>
}

// The last tile is shorter, so a tile's length is a symbol. The tasks' sums are merged.
// CHECK-LABEL: func.func @a_long_sum
// CHECK: bound = {axis = 0 : i64, extent = "tile0"
// CHECK-SAME: split
// GPU-LABEL: func.func @a_long_sum
// GPU: reducers = 256
// GPU-SAME: split
func.func @a_long_sum(%x: tensor<3000001xf32>) -> tensor<f32> {
  %y = "lamina.reduce"(%x) {combine = "add", axes = array<i64: 0>} : (tensor<3000001xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func.func @a_transposed_factor_is_packed
// CHECK: matmul
// CHECK-SAME: micro_kernel
// CHECK-SAME: pack
// CHECK-SAME: accumulate = {into = "result"}
// GPU-LABEL: func.func @a_transposed_factor_is_packed
// GPU: matmul
// GPU-SAME: micro_kernel
func.func @a_transposed_factor_is_packed(%x: tensor<64x48xf32>, %y: tensor<64x48xf32>) -> tensor<64x64xf32> {
  %z = "lamina.dot_general"(%x, %y) {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_contract = array<i64: 1>, keeps_zeros = false} : (tensor<64x48xf32>, tensor<64x48xf32>) -> tensor<64x64xf32>
  return %z : tensor<64x64xf32>
}

// CHECK-LABEL: func.func @only_the_larger_tiny_matmul_gets_vectors
// CHECK-NOT: vectorise{{.*}}3x3
// CHECK: vectorise{{.*}}6x6
func.func @only_the_larger_tiny_matmul_gets_vectors(%x: tensor<3x3xf32>, %y: tensor<6x6xf32>) -> (tensor<3x3xf32>, tensor<6x6xf32>) {
  %a = "lamina.dot_general"(%x, %x) {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_contract = array<i64: 0>, keeps_zeros = false} : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %b = "lamina.dot_general"(%y, %y) {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_contract = array<i64: 0>, keeps_zeros = false} : (tensor<6x6xf32>, tensor<6x6xf32>) -> tensor<6x6xf32>
  return %a, %b : tensor<3x3xf32>, tensor<6x6xf32>
}

// CHECK-LABEL: func.func @twins_share_a_function
// CHECK: outline
// CHECK: outline
func.func @twins_share_a_function(%x: tensor<500xf32>) -> tensor<500xf32> {
  %a = "lamina.cumulative"(%x) {combine = "max", axis = 0, reverse = false} : (tensor<500xf32>) -> tensor<500xf32>
  %b = "lamina.cumulative"(%a) {combine = "max", axis = 0, reverse = false} : (tensor<500xf32>) -> tensor<500xf32>
  return %b : tensor<500xf32>
}

// CHECK-LABEL: func.func @short_rows_are_reduced_together
// CHECK: unroll = {axis = 0 : i64, copies = 8
func.func @short_rows_are_reduced_together(%a: tensor<1000x40xf64>, %x: tensor<40xf64>) -> tensor<1000xf64> {
  %y = "lamina.dot_general"(%a, %x) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<1000x40xf64>, tensor<40xf64>) -> tensor<1000xf64>
  return %y : tensor<1000xf64>
}

// CHECK-LABEL: func.func @rows_in_l2_are_one_stream
// CHECK-NOT: unroll = {axis = 0
// CHECK: unroll = {axis = 1
func.func @rows_in_l2_are_one_stream(%a: tensor<200x200xf64>, %x: tensor<200xf64>) -> tensor<200xf64> {
  %y = "lamina.dot_general"(%a, %x) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<200x200xf64>, tensor<200xf64>) -> tensor<200xf64>
  return %y : tensor<200xf64>
}

// A vector of 16 would take a few lanes from each piece.
// CHECK-LABEL: func.func @narrow_pieces_get_narrow_vectors(
// CHECK: width = 4
// CHECK-SAME: peel = {at = array<i64: 3, 7, 10>
func.func @narrow_pieces_get_narrow_vectors(%arg0: tensor<500x3xf32>, %arg1: tensor<500x4xf32>) -> tensor<500x13xf32> {
  %0 = "laminax.concatenate"(%arg0, %arg1, %arg0, %arg0) {axis = 1 : i64} : (tensor<500x3xf32>, tensor<500x4xf32>, tensor<500x3xf32>, tensor<500x3xf32>) -> tensor<500x13xf32>
  return %0 : tensor<500x13xf32>
}

// As the left factor, the large matrix would be read from main memory a line for each page.
// CHECK-LABEL: func.func @few_rows_leave_a_large_matrix_on_the_right(
// CHECK: matmul = {columns = 1 : i64, depth = array<i64: 2>, left = 0
func.func @few_rows_leave_a_large_matrix_on_the_right(%arg0: tensor<48x3000xf32>, %arg1: tensor<3000x3000xf32>) -> tensor<48x3000xf32> {
  %0 = "lamina.dot_general"(%arg0, %arg1) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<48x3000xf32>, tensor<3000x3000xf32>) -> tensor<48x3000xf32>
  return %0 : tensor<48x3000xf32>
}

// CHECK-LABEL: func.func @a_deep_and_thin_matmul_is_made_of_dots(
// CHECK: micro_kernel = {across = 4 : i64, dots = true
func.func @a_deep_and_thin_matmul_is_made_of_dots(%arg0: tensor<2000x2000xf32>, %arg1: tensor<4x2000xf32>) -> tensor<2000x4xf32> {
  %0 = "lamina.dot_general"(%arg0, %arg1) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 1>} : (tensor<2000x2000xf32>, tensor<4x2000xf32>) -> tensor<2000x4xf32>
  return %0 : tensor<2000x4xf32>
}

// CHECK-LABEL: func.func @a_long_scatter_reloads_its_indices(
// CHECK: {reload = {}}
func.func @a_long_scatter_reloads_its_indices(%x: tensor<300xi32>, %new: tensor<9000xi32>, %at: tensor<9000xi64>) -> tensor<300xi32> {
  %y = "laminax.scatter"(%x, %new, %at) {axes = array<i64: 0>, combine = "add"} : (tensor<300xi32>, tensor<9000xi32>, tensor<9000xi64>) -> tensor<300xi32>
  return %y : tensor<300xi32>
}

// CHECK-LABEL: func.func @but_a_short_one_saves_the_code(
// CHECK-NOT: {reload
func.func @but_a_short_one_saves_the_code(%x: tensor<300xi32>, %new: tensor<900xi32>, %at: tensor<900xi64>) -> tensor<300xi32> {
  %y = "laminax.scatter"(%x, %new, %at) {axes = array<i64: 0>, combine = "add"} : (tensor<300xi32>, tensor<900xi32>, tensor<900xi64>) -> tensor<300xi32>
  return %y : tensor<300xi32>
}
