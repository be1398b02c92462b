// RUN: lamina opt %s --pass contract-fma --target x86-64-v3 | filecheck %s
// RUN: lamina opt %s --pass contract-fma --target aarch64 | filecheck %s
// RUN: lamina opt %s --pass contract-fma --target x86-64-v2 | filecheck %s --check-prefix OLD

// OLD-NOT: lamina.fma

// CHECK-LABEL: func.func @sum(
// CHECK-NEXT: "lamina.fma"(%arg0, %arg1, %arg2)
// CHECK-NEXT: return
func.func @sum(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>, %arg2: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "lamina.mul"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = "lamina.add"(%arg2, %0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func.func @product_minus_addend(
// CHECK-NEXT: %0 = "lamina.neg"(%arg2)
// CHECK-NEXT: "lamina.fma"(%arg0, %arg1, %0)
func.func @product_minus_addend(%arg0: tensor<4xf64>, %arg1: tensor<4xf64>, %arg2: tensor<4xf64>) -> tensor<4xf64> {
  %0 = "lamina.mul"(%arg0, %arg1) : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
  %1 = "lamina.sub"(%0, %arg2) : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
  return %1 : tensor<4xf64>
}

// CHECK-LABEL: func.func @addend_minus_product(
// CHECK-NEXT: %0 = "lamina.neg"(%arg1)
// CHECK-NEXT: "lamina.fma"(%arg0, %0, %arg2)
func.func @addend_minus_product(%arg0: tensor<4xf32>, %arg1: tensor<f32>, %arg2: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "lamina.mul"(%arg0, %arg1) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %1 = "lamina.sub"(%arg2, %0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func.func @chained_products(
// CHECK-NEXT: %0 = "lamina.mul"(%arg0, %arg0)
// CHECK-NEXT: %1 = "lamina.fma"(%0, %arg0, %arg0)
// CHECK-NEXT: "lamina.fma"(%1, %arg0, %arg0)
func.func @chained_products(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "lamina.mul"(%arg0, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = "lamina.mul"(%0, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %2 = "lamina.add"(%1, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %3 = "lamina.mul"(%2, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %4 = "lamina.add"(%3, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %4 : tensor<4xf32>
}

// CHECK-LABEL: func.func @a_shared_product_has_one_rounding(
// CHECK-NEXT: lamina.mul
// CHECK-NEXT: lamina.add
func.func @a_shared_product_has_one_rounding(%arg0: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = "lamina.mul"(%arg0, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = "lamina.add"(%0, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %1, %0 : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: func.func @half_precision_is_left_alone(
// CHECK-NEXT: lamina.mul
// CHECK-NEXT: lamina.add
func.func @half_precision_is_left_alone(%arg0: tensor<4xf16>) -> tensor<4xf16> {
  %0 = "lamina.mul"(%arg0, %arg0) : (tensor<4xf16>, tensor<4xf16>) -> tensor<4xf16>
  %1 = "lamina.add"(%0, %arg0) : (tensor<4xf16>, tensor<4xf16>) -> tensor<4xf16>
  return %1 : tensor<4xf16>
}

// CHECK-LABEL: func.func @a_product_stays_outside_a_loop(
// CHECK-NEXT: lamina.mul
// CHECK: lamina.add
func.func @a_product_stays_outside_a_loop(%arg0: tensor<4xf32>, %arg1: tensor<i64>) -> tensor<4xf32> {
  %0 = "lamina.mul"(%arg0, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = "laminax.for"(%arg1, %arg1, %arg0) ({
  ^bb0(%arg2: tensor<i64>, %arg3: tensor<4xf32>):
    %2 = "lamina.add"(%0, %arg3) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    "laminax.yield"(%2) : (tensor<4xf32>) -> ()
  }) : (tensor<i64>, tensor<i64>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
