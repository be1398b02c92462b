// RUN: lamina opt %s --pass lower-loops | filecheck %s

// CHECK-LABEL: func.func @backwards
// CHECK: %[[YS:.*]] = "lamina.empty"
// CHECK: "laminax.for"(%{{.*}}, %{{.*}}, %arg0, %[[YS]])
// CHECK: %[[I:.*]] = "lamina.sub"
// CHECK: "laminax.dynamic_slice"(%arg1, %[[I]])
// CHECK: "laminax.dynamic_update_slice"(%{{.*}}, %{{.*}}, %[[I]])
// CHECK-NOT: laminax.scan
func.func @backwards(%start: tensor<f32>, %xs: tensor<10xf32>) -> tensor<10xf32> {
  %last, %ys = "laminax.scan"(%start, %xs) ({
  ^bb0(%i: tensor<i64>, %total: tensor<f32>, %x: tensor<f32>):
    %next = "lamina.add"(%total, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "laminax.yield"(%next, %next) : (tensor<f32>, tensor<f32>) -> ()
  }) {carries = 1, length = 10, reverse = true, unroll = 1} : (tensor<f32>, tensor<10xf32>) -> (tensor<f32>, tensor<10xf32>)
  return %ys : tensor<10xf32>
}

// Two steps a round, and the fifth after the loop.
// CHECK-LABEL: func.func @unrolled
// CHECK: "laminax.for"
// CHECK-COUNT-2: "lamina.sin"
// CHECK-NEXT: "laminax.yield"
// CHECK: "lamina.sin"
// CHECK-NEXT: return
func.func @unrolled(%start: tensor<f32>) -> tensor<f32> {
  %last = "laminax.scan"(%start) ({
  ^bb0(%i: tensor<i64>, %x: tensor<f32>):
    %next = "lamina.sin"(%x) : (tensor<f32>) -> tensor<f32>
    "laminax.yield"(%next) : (tensor<f32>) -> ()
  }) {carries = 1, length = 5, reverse = false, unroll = 2} : (tensor<f32>) -> tensor<f32>
  return %last : tensor<f32>
}
