// wgmma lists every register of its sums, and an asm statement must be literal text. So these
// tables let the preprocessor spell the instruction for each width. Include wgmma.cuh, not this.
#pragma once

// The indices of a thread's sums, for each N.
#define WGMMA_N8(first, x) first(0) x(1) x(2) x(3)
#define WGMMA_N16(first, x) WGMMA_N8(first, x) x(4) x(5) x(6) x(7)
#define WGMMA_N24(first, x) WGMMA_N16(first, x) x(8) x(9) x(10) x(11)
#define WGMMA_N32(first, x) WGMMA_N24(first, x) x(12) x(13) x(14) x(15)
#define WGMMA_N40(first, x) WGMMA_N32(first, x) x(16) x(17) x(18) x(19)
#define WGMMA_N48(first, x) WGMMA_N40(first, x) x(20) x(21) x(22) x(23)
#define WGMMA_N56(first, x) WGMMA_N48(first, x) x(24) x(25) x(26) x(27)
#define WGMMA_N64(first, x) WGMMA_N56(first, x) x(28) x(29) x(30) x(31)
#define WGMMA_N72(first, x) WGMMA_N64(first, x) x(32) x(33) x(34) x(35)
#define WGMMA_N80(first, x) WGMMA_N72(first, x) x(36) x(37) x(38) x(39)
#define WGMMA_N88(first, x) WGMMA_N80(first, x) x(40) x(41) x(42) x(43)
#define WGMMA_N96(first, x) WGMMA_N88(first, x) x(44) x(45) x(46) x(47)
#define WGMMA_N104(first, x) WGMMA_N96(first, x) x(48) x(49) x(50) x(51)
#define WGMMA_N112(first, x) WGMMA_N104(first, x) x(52) x(53) x(54) x(55)
#define WGMMA_N120(first, x) WGMMA_N112(first, x) x(56) x(57) x(58) x(59)
#define WGMMA_N128(first, x) WGMMA_N120(first, x) x(60) x(61) x(62) x(63)
#define WGMMA_N136(first, x) WGMMA_N128(first, x) x(64) x(65) x(66) x(67)
#define WGMMA_N144(first, x) WGMMA_N136(first, x) x(68) x(69) x(70) x(71)
#define WGMMA_N152(first, x) WGMMA_N144(first, x) x(72) x(73) x(74) x(75)
#define WGMMA_N160(first, x) WGMMA_N152(first, x) x(76) x(77) x(78) x(79)
#define WGMMA_N168(first, x) WGMMA_N160(first, x) x(80) x(81) x(82) x(83)
#define WGMMA_N176(first, x) WGMMA_N168(first, x) x(84) x(85) x(86) x(87)
#define WGMMA_N184(first, x) WGMMA_N176(first, x) x(88) x(89) x(90) x(91)
#define WGMMA_N192(first, x) WGMMA_N184(first, x) x(92) x(93) x(94) x(95)
#define WGMMA_N200(first, x) WGMMA_N192(first, x) x(96) x(97) x(98) x(99)
#define WGMMA_N208(first, x) WGMMA_N200(first, x) x(100) x(101) x(102) x(103)
#define WGMMA_N216(first, x) WGMMA_N208(first, x) x(104) x(105) x(106) x(107)
#define WGMMA_N224(first, x) WGMMA_N216(first, x) x(108) x(109) x(110) x(111)
#define WGMMA_N232(first, x) WGMMA_N224(first, x) x(112) x(113) x(114) x(115)
#define WGMMA_N240(first, x) WGMMA_N232(first, x) x(116) x(117) x(118) x(119)
#define WGMMA_N248(first, x) WGMMA_N240(first, x) x(120) x(121) x(122) x(123)
#define WGMMA_N256(first, x) WGMMA_N248(first, x) x(124) x(125) x(126) x(127)

// Each N, with the numbers of the three operands that follow its sums.
#define WGMMA_WIDTHS(x) \
  x(8, 4, 5, 6) x(16, 8, 9, 10) x(24, 12, 13, 14) x(32, 16, 17, 18) \
  x(40, 20, 21, 22) x(48, 24, 25, 26) x(56, 28, 29, 30) x(64, 32, 33, 34) \
  x(72, 36, 37, 38) x(80, 40, 41, 42) x(88, 44, 45, 46) x(96, 48, 49, 50) \
  x(104, 52, 53, 54) x(112, 56, 57, 58) x(120, 60, 61, 62) x(128, 64, 65, 66) \
  x(136, 68, 69, 70) x(144, 72, 73, 74) x(152, 76, 77, 78) x(160, 80, 81, 82) \
  x(168, 84, 85, 86) x(176, 88, 89, 90) x(184, 92, 93, 94) x(192, 96, 97, 98) \
  x(200, 100, 101, 102) x(208, 104, 105, 106) x(216, 108, 109, 110) x(224, 112, 113, 114) \
  x(232, 116, 117, 118) x(240, 120, 121, 122) x(248, 124, 125, 126) x(256, 128, 129, 130)
