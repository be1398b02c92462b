// RUN: lamina opt %s --pass guess-finite | filecheck %s

// CHECK-LABEL: func.func @plain_products_come_first
// CHECK: %[[GUESS:.*]] = "laminax.for"
// CHECK-COUNT-8: "lamina.mul"
// CHECK: "lamina.ne"(%[[GUESS]], %[[GUESS]])
// CHECK: "laminax.switch"
// CHECK-NEXT: "laminax.yield"(%[[GUESS]])
// CHECK-COUNT-8: "lamina.scale"
func.func @plain_products_come_first(%lower: tensor<i64>, %upper: tensor<i64>, %x: tensor<f32>) -> tensor<f32> {
  %last = "laminax.for"(%lower, %upper, %x) ({
  ^bb0(%i: tensor<i64>, %y0: tensor<f32>):
    %y1 = "lamina.scale"(%y0, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y2 = "lamina.scale"(%y1, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y3 = "lamina.scale"(%y2, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y4 = "lamina.scale"(%y3, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y5 = "lamina.scale"(%y4, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y6 = "lamina.scale"(%y5, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y7 = "lamina.scale"(%y6, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y8 = "lamina.scale"(%y7, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %next = "lamina.add"(%y8, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "laminax.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<f32>) -> tensor<f32>
  return %last : tensor<f32>
}

// pow(NaN, 0) is 1, so a wrong guess could go unseen.
// CHECK-LABEL: func.func @a_nan_could_be_lost
// CHECK-NOT: lamina.mul
func.func @a_nan_could_be_lost(%lower: tensor<i64>, %upper: tensor<i64>, %x: tensor<f32>) -> tensor<f32> {
  %last = "laminax.for"(%lower, %upper, %x) ({
  ^bb0(%i: tensor<i64>, %y0: tensor<f32>):
    %y1 = "lamina.scale"(%y0, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y2 = "lamina.scale"(%y1, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y3 = "lamina.scale"(%y2, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y4 = "lamina.scale"(%y3, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y5 = "lamina.scale"(%y4, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y6 = "lamina.scale"(%y5, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y7 = "lamina.scale"(%y6, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %y8 = "lamina.scale"(%y7, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %next = "lamina.pow"(%y8, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "laminax.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<f32>) -> tensor<f32>
  return %last : tensor<f32>
}
