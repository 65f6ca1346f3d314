// What two instructions compute, from Intel's manual, for a CPU that lacks them.

func.func private @vpdpbusd(%sum: vector<8xi32>, %a: vector<8xi32>, %b: vector<8xi32>) -> vector<8xi32> {
  %a_bytes = vector.bitcast %a : vector<8xi32> to vector<32xi8>
  %b_bytes = vector.bitcast %b : vector<8xi32> to vector<32xi8>
  %unsigned = arith.extui %a_bytes : vector<32xi8> to vector<32xi32>
  %signed = arith.extsi %b_bytes : vector<32xi8> to vector<32xi32>
  %products = arith.muli %unsigned, %signed : vector<32xi32>
  %even, %odd = vector.deinterleave %products : vector<32xi32> -> vector<16xi32>
  %pairs = arith.addi %even, %odd : vector<16xi32>
  %low, %high = vector.deinterleave %pairs : vector<16xi32> -> vector<8xi32>
  %fours = arith.addi %low, %high : vector<8xi32>
  %result = arith.addi %sum, %fours : vector<8xi32>
  return %result : vector<8xi32>
}

func.func private @vdpbf16ps(%sum: vector<8xf32>, %a: vector<8xi32>, %b: vector<8xi32>) -> vector<8xf32> {
  %a_halves = vector.bitcast %a : vector<8xi32> to vector<16xbf16>
  %b_halves = vector.bitcast %b : vector<8xi32> to vector<16xbf16>
  %a_wide = arith.extf %a_halves : vector<16xbf16> to vector<16xf32>
  %b_wide = arith.extf %b_halves : vector<16xbf16> to vector<16xf32>
  %products = arith.mulf %a_wide, %b_wide : vector<16xf32>
  %even, %odd = vector.deinterleave %products : vector<16xf32> -> vector<8xf32>
  %first = arith.addf %sum, %odd : vector<8xf32>
  %result = arith.addf %first, %even : vector<8xf32>
  return %result : vector<8xf32>
}
