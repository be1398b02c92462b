// RUN: lamina opt %s --pass form-kernels --pass form-tiles | filecheck %s

// Rows are independent, so both kernels run on a few rows at a time.
// CHECK-LABEL: func.func @rows_in_tiles(
// CHECK: laminax.tiles
// CHECK: lamina.reduce
// CHECK-NOT: laminax.tiles
// CHECK: lamina.sub
// CHECK: extents = array<i64: 2048>
func.func @rows_in_tiles(%arg0: tensor<2048x1000xf32>) -> tensor<2048x1000xf32> {
  %0 = "lamina.reduce"(%arg0) {axes = array<i64: 1>, combine = "max"} : (tensor<2048x1000xf32>) -> tensor<2048xf32>
  %1 = "lamina.broadcast"(%0) {axes = array<i64: 0>, shape = array<i64: 2048, 1000>} : (tensor<2048xf32>) -> tensor<2048x1000xf32>
  %2 = "lamina.sub"(%arg0, %1) : (tensor<2048x1000xf32>, tensor<2048x1000xf32>) -> tensor<2048x1000xf32>
  return %2 : tensor<2048x1000xf32>
}

// Every element needs the maximum of all, so no tile can be finished early.
// CHECK-LABEL: func.func @a_total_parts_the_tiles(
// CHECK: laminax.tiles
// CHECK: lamina.reduce
// CHECK: laminax.tiles
// CHECK: lamina.sub
func.func @a_total_parts_the_tiles(%arg0: tensor<2048x1000xf32>) -> tensor<2048x1000xf32> {
  %0 = "lamina.reduce"(%arg0) {axes = array<i64: 0, 1>, combine = "max"} : (tensor<2048x1000xf32>) -> tensor<f32>
  %1 = "lamina.sub"(%arg0, %0) : (tensor<2048x1000xf32>, tensor<f32>) -> tensor<2048x1000xf32>
  return %1 : tensor<2048x1000xf32>
}

// CHECK-LABEL: func.func @a_whole_loop_runs_on_a_tile(
// CHECK: laminax.tiles
// CHECK-NEXT: laminax.for
func.func @a_whole_loop_runs_on_a_tile(%arg0: tensor<100000xf32>) -> tensor<100000xf32> {
  %0 = "lamina.constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64>
  %1 = "lamina.constant"() {value = dense<99> : tensor<i64>} : () -> tensor<i64>
  %2 = "laminax.for"(%0, %1, %arg0) ({
  ^bb0(%arg1: tensor<i64>, %arg2: tensor<100000xf32>):
    %3 = "lamina.sin"(%arg2) : (tensor<100000xf32>) -> tensor<100000xf32>
    "laminax.yield"(%3) : (tensor<100000xf32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<100000xf32>) -> tensor<100000xf32>
  return %2 : tensor<100000xf32>
}

// CHECK-LABEL: func.func @and_so_does_a_while(
// CHECK: laminax.tiles
// CHECK-NEXT: laminax.while
func.func @and_so_does_a_while(%arg0: tensor<100000xf32>, %arg1: tensor<f32>) -> tensor<100000xf32> {
  %0 = "lamina.constant"() {value = dense<0.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %1 = "lamina.lt"(%0, %arg1) : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %2 = "lamina.constant"() {value = dense<1.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %3:3 = "laminax.while"(%1, %0, %arg0) ({
  ^bb0(%arg2: tensor<i1>, %arg3: tensor<f32>, %arg4: tensor<100000xf32>):
    "laminax.yield"(%arg2) : (tensor<i1>) -> ()
  }, {
  ^bb0(%arg2: tensor<i1>, %arg3: tensor<f32>, %arg4: tensor<100000xf32>):
    %4 = "lamina.add"(%arg3, %2) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %5 = "lamina.sin"(%arg4) : (tensor<100000xf32>) -> tensor<100000xf32>
    %6 = "lamina.lt"(%4, %arg1) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "laminax.yield"(%6, %4, %5) : (tensor<i1>, tensor<f32>, tensor<100000xf32>) -> ()
  }) : (tensor<i1>, tensor<f32>, tensor<100000xf32>) -> (tensor<i1>, tensor<f32>, tensor<100000xf32>)
  return %3#2 : tensor<100000xf32>
}

// CHECK-LABEL: func.func @unless_its_steps_mix_elements(
// CHECK: laminax.while
// CHECK: laminax.tiles
func.func @unless_its_steps_mix_elements(%arg0: tensor<100000xf32>, %arg1: tensor<f32>) -> tensor<100000xf32> {
  %0 = "lamina.constant"() {value = dense<0.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %1 = "lamina.lt"(%0, %arg1) : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %2 = "lamina.constant"() {value = dense<1.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %3:3 = "laminax.while"(%1, %0, %arg0) ({
  ^bb0(%arg2: tensor<i1>, %arg3: tensor<f32>, %arg4: tensor<100000xf32>):
    "laminax.yield"(%arg2) : (tensor<i1>) -> ()
  }, {
  ^bb0(%arg2: tensor<i1>, %arg3: tensor<f32>, %arg4: tensor<100000xf32>):
    %4 = "lamina.add"(%arg3, %2) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %5 = "lamina.reverse"(%arg4) {axes = array<i64: 0>} : (tensor<100000xf32>) -> tensor<100000xf32>
    %6 = "lamina.sin"(%5) : (tensor<100000xf32>) -> tensor<100000xf32>
    %7 = "lamina.lt"(%4, %arg1) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "laminax.yield"(%7, %4, %6) : (tensor<i1>, tensor<f32>, tensor<100000xf32>) -> ()
  }) : (tensor<i1>, tensor<f32>, tensor<100000xf32>) -> (tensor<i1>, tensor<f32>, tensor<100000xf32>)
  return %3#2 : tensor<100000xf32>
}

// Neither needs the other, but one pass over the matrix serves both.
// CHECK-LABEL: func.func @siblings_share_a_pass(
// CHECK: laminax.tiles
// CHECK: lamina.reduce
// CHECK-NOT: laminax.tiles
// CHECK: lamina.reduce
// CHECK-NOT: most_tasks
// CHECK: return
func.func @siblings_share_a_pass(%arg0: tensor<2048x1000xf32>) -> (tensor<2048xf32>, tensor<1000xf32>) {
  %0 = "lamina.reduce"(%arg0) {axes = array<i64: 1>, combine = "add"} : (tensor<2048x1000xf32>) -> tensor<2048xf32>
  %1 = "lamina.reduce"(%arg0) {axes = array<i64: 0>, combine = "add"} : (tensor<2048x1000xf32>) -> tensor<1000xf32>
  return %0, %1 : tensor<2048xf32>, tensor<1000xf32>
}

// CHECK-LABEL: func.func @but_not_over_an_array_in_cache(
// CHECK: laminax.tiles
// CHECK: laminax.tiles
func.func @but_not_over_an_array_in_cache(%arg0: tensor<512x1000xf32>) -> (tensor<512xf32>, tensor<1000xf32>) {
  %0 = "lamina.reduce"(%arg0) {axes = array<i64: 1>, combine = "add"} : (tensor<512x1000xf32>) -> tensor<512xf32>
  %1 = "lamina.reduce"(%arg0) {axes = array<i64: 0>, combine = "add"} : (tensor<512x1000xf32>) -> tensor<1000xf32>
  return %0, %1 : tensor<512xf32>, tensor<1000xf32>
}

// CHECK-LABEL: func.func @more_threads_get_more_tasks(
// CHECK: most_tasks = {{[1-9][0-9][0-9]+}}
func.func @more_threads_get_more_tasks(%arg0: tensor<4096x1000xf32>) -> tensor<4096x1000xf32> {
  %0 = "lamina.sin"(%arg0) : (tensor<4096x1000xf32>) -> tensor<4096x1000xf32>
  return %0 : tensor<4096x1000xf32>
}

// Each task's part of 640 sums is little beside its work, though it has only a few rows.
// CHECK-LABEL: func.func @cheap_partial_results_get_many_tasks(
// CHECK: tasks = {{(16|32|64)}}
func.func @cheap_partial_results_get_many_tasks(%arg0: tensor<480x640xf32>) -> tensor<640xf32> {
  %0 = "lamina.sin"(%arg0) : (tensor<480x640xf32>) -> tensor<480x640xf32>
  %1 = "lamina.tan"(%0) : (tensor<480x640xf32>) -> tensor<480x640xf32>
  %2 = "lamina.tanh"(%1) : (tensor<480x640xf32>) -> tensor<480x640xf32>
  %3 = "lamina.reduce"(%2) {axes = array<i64: 0>, combine = "add"} : (tensor<480x640xf32>) -> tensor<640xf32>
  return %3 : tensor<640xf32>
}

// Tiles would each fetch both large factors. Alone, a matmul has tall tiles.
// CHECK-LABEL: func.func @chained_matmuls_stay_apart(
// CHECK: laminax.tiles
// CHECK: sizes = array<i64: 128, 512>
// CHECK: laminax.tiles
func.func @chained_matmuls_stay_apart(%arg0: tensor<1000x900xf32>, %arg1: tensor<900x1100xf32>, %arg2: tensor<1100x800xf32>) -> tensor<1000x800xf32> {
  %0 = "lamina.dot_general"(%arg0, %arg1) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<1000x900xf32>, tensor<900x1100xf32>) -> tensor<1000x1100xf32>
  %1 = "lamina.dot_general"(%0, %arg2) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<1000x1100xf32>, tensor<1100x800xf32>) -> tensor<1000x800xf32>
  return %1 : tensor<1000x800xf32>
}

// CHECK-LABEL: func.func @unless_what_passes_between_them_is_far_larger(
// CHECK: laminax.tiles
// CHECK-NOT: laminax.tiles
// CHECK: return
func.func @unless_what_passes_between_them_is_far_larger(%arg0: tensor<8192x256xf32>, %arg1: tensor<256x8192xf32>, %arg2: tensor<8192x256xf32>) -> tensor<8192x256xf32> {
  %0 = "lamina.dot_general"(%arg0, %arg1) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<8192x256xf32>, tensor<256x8192xf32>) -> tensor<8192x8192xf32>
  %1 = "lamina.dot_general"(%0, %arg2) {keeps_zeros = false, lhs_batch = array<i64>, lhs_contract = array<i64: 1>, rhs_batch = array<i64>, rhs_contract = array<i64: 0>} : (tensor<8192x8192xf32>, tensor<8192x256xf32>) -> tensor<8192x256xf32>
  return %1 : tensor<8192x256xf32>
}
