// RUN: lamina opt %s --pass lower-implicit | filecheck %s

// CHECK-LABEL: func.func @only_the_solver_remains
// CHECK-NEXT: %[[ROOT:.*]] = "lamina.log"(%arg0)
// CHECK-NEXT: return %[[ROOT]]
func.func @only_the_solver_remains(%p: tensor<f64>, %guess: tensor<f64>) -> tensor<f64> {
  %root = "laminax.custom_root"(%guess) ({
  ^function(%x: tensor<f64>):
    %power = "lamina.exp"(%x) : (tensor<f64>) -> tensor<f64>
    %miss = "lamina.sub"(%power, %p) : (tensor<f64>, tensor<f64>) -> tensor<f64>
    "laminax.yield"(%miss) : (tensor<f64>) -> ()
  }, {
  ^solver(%start: tensor<f64>):
    %found = "lamina.log"(%p) : (tensor<f64>) -> tensor<f64>
    "laminax.yield"(%found) : (tensor<f64>) -> ()
  }) : (tensor<f64>) -> tensor<f64>
  return %root : tensor<f64>
}
