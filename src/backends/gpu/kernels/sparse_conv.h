/// The pairs that a group multiplies by a tap's weights: one a lane.
#define CONV_PAIR_BITS 8
#define CONV_PAIRS (1 << CONV_PAIR_BITS)
/// The rows that one item adds up for the gradient of the bias.
#define BIAS_ROWS 128
