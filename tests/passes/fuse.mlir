// RUN: lamina opt %s --pass fuse | filecheck %s

// A dear value and the sum of it are made in one pass over the data.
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

// A dear value is stored before a broadcast would compute it again and again.
// CHECK-LABEL: func.func @dear_under_broadcast
// CHECK: "lamina.exp"
// CHECK-NEXT: "laminax.yield"
// CHECK: "lamina.broadcast"
func.func @dear_under_broadcast(%x: tensor<50xf32>) -> tensor<40x50xf32> {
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

// Rows are independent, so both kernels run on a few rows at a time.
// CHECK-LABEL: func.func @rows_in_tiles
// CHECK: "laminax.tiles"
// CHECK: "lamina.reduce"
// CHECK-NOT: "laminax.tiles"
// CHECK: "lamina.sub"
// CHECK: extents = array<i64: 2048>
func.func @rows_in_tiles(%x: tensor<2048x1000xf32>) -> tensor<2048x1000xf32> {
  %most = "lamina.reduce"(%x) {axes = array<i64: 1>, combine = "max"} : (tensor<2048x1000xf32>) -> tensor<2048xf32>
  %b = "lamina.broadcast"(%most) {axes = array<i64: 0>, shape = array<i64: 2048, 1000>} : (tensor<2048xf32>) -> tensor<2048x1000xf32>
  %d = "lamina.sub"(%x, %b) : (tensor<2048x1000xf32>, tensor<2048x1000xf32>) -> tensor<2048x1000xf32>
  return %d : tensor<2048x1000xf32>
}

// Every element needs the maximum of all, so no tile can be finished early.
// CHECK-LABEL: func.func @total_parts_the_tiles
// CHECK: "laminax.tiles"
// CHECK: "lamina.reduce"
// CHECK: "laminax.tiles"
// CHECK: "lamina.sub"
func.func @total_parts_the_tiles(%x: tensor<2048x1000xf32>) -> tensor<2048x1000xf32> {
  %most = "lamina.reduce"(%x) {axes = array<i64: 0, 1>, combine = "max"} : (tensor<2048x1000xf32>) -> tensor<f32>
  %d = "lamina.sub"(%x, %most) : (tensor<2048x1000xf32>, tensor<f32>) -> tensor<2048x1000xf32>
  return %d : tensor<2048x1000xf32>
}

// The sum of each row is taken in the lane that made the row.
// CHECK-LABEL: func.func @lanes_take_in_their_rows
// CHECK: "laminax.lanes"
// CHECK: "lamina.exp"
// CHECK-NEXT: "lamina.reduce"
// CHECK-NEXT: "laminax.yield"
// Rows are mixed by the sum of each column, so it stays outside.
// CHECK: "laminax.kernel"
func.func @lanes_take_in_their_rows(%x: tensor<100x3xf32>) -> (tensor<100xf32>, tensor<3xf32>) {
  %e = "laminax.lanes"(%x) ({
  ^lane(%row: tensor<3xf32>):
    %y = "lamina.exp"(%row) : (tensor<3xf32>) -> tensor<3xf32>
    "laminax.yield"(%y) : (tensor<3xf32>) -> ()
  }) {count = 100} : (tensor<100x3xf32>) -> tensor<100x3xf32>
  %rows = "lamina.reduce"(%e) {axes = array<i64: 1>, combine = "add"} : (tensor<100x3xf32>) -> tensor<100xf32>
  %columns = "lamina.reduce"(%e) {axes = array<i64: 0>, combine = "add"} : (tensor<100x3xf32>) -> tensor<3xf32>
  return %rows, %columns : tensor<100xf32>, tensor<3xf32>
}
