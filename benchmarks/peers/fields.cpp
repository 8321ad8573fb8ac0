// Negative log posterior of an occupancy model with Matern fields, for TMB.
//
// A row is a site in a season. Its occupancy logit is  X beta + projector vec(field) + groups effect.
// Each column of `field` has precision tau^2 K C^-1 K, with K = kappa^2 C + G and a lumped mass C. The columns are
// independent fields or, if `correlation` is given, the seasons of one field that follow a stationary AR(1).
// Hyperpriors are penalised-complexity priors, with the Jacobians of the scales on which they are optimised.
#include <TMB.hpp>

template <class Type>
Type log_exponential_on_log_scale(Type log_value, Type rate) {
  return log(rate) + log_value - rate * exp(log_value);
}

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_MATRIX(occupancy);
  DATA_MATRIX(detection);
  DATA_VECTOR(occupancy_sd);
  DATA_VECTOR(detection_sd);
  DATA_IVECTOR(row_of_visit);
  DATA_IVECTOR(seen);
  DATA_SPARSE_MATRIX(projector);
  DATA_IVECTOR(group);
  DATA_VECTOR(mass);
  DATA_SPARSE_MATRIX(stiffness);
  DATA_SCALAR(range_rate);
  DATA_SCALAR(sigma_rate);
  DATA_SCALAR(rho_rate);

  PARAMETER_VECTOR(beta);
  PARAMETER_VECTOR(alpha);
  PARAMETER_MATRIX(field);
  PARAMETER_VECTOR(effect);
  PARAMETER_VECTOR(log_range);
  PARAMETER_VECTOR(log_sigma);
  PARAMETER_VECTOR(correlation);  // atanh(rho), or empty
  PARAMETER_VECTOR(log_effect_sigma);

  Type total = dnorm(beta, Type(0), occupancy_sd, true).sum() + dnorm(alpha, Type(0), detection_sd, true).sum();

  int nodes = field.rows(), copies = field.cols() / log_range.size();
  Type rho = 0;
  if (correlation.size()) {
    rho = tanh(correlation(0));
    Type distance = sqrt(-log(1 - rho * rho));
    total += log(rho_rate / 2) - rho_rate * distance + log(sqrt(rho * rho) / distance);
  }
  for (int one = 0; one < log_range.size(); one++) {
    total += log_exponential_on_log_scale(-log_range(one), range_rate);
    total += log_exponential_on_log_scale(log_sigma(one), sigma_rate);
    Type kappa2 = 8 * exp(-2 * log_range(one)), tau2 = exp(-2 * log_sigma(one)) / (4 * M_PI * kappa2);
    Eigen::SparseMatrix<Type> K = stiffness;
    for (int node = 0; node < nodes; node++) K.coeffRef(node, node) += kappa2 * mass(node);
    // Only K is factorised, which is far cheaper than the whole precision.
    total += copies * (nodes * log(tau2) / 2 + newton::log_determinant(K));
    total -= (copies - 1) * nodes * log(1 - rho * rho) / 2;
    for (int copy = 0; copy < copies; copy++) {
      vector<Type> change = field.col(one * copies + copy);
      if (copy) change = (change - rho * vector<Type>(field.col(one * copies + copy - 1))) / sqrt(1 - rho * rho);
      vector<Type> white = K * change;
      total -= tau2 / 2 * (white * white / mass).sum();
    }
  }

  vector<Type> logit_psi = occupancy * beta + projector * field.vec(), logit_p = detection * alpha;
  if (effect.size()) {
    total += log_exponential_on_log_scale(log_effect_sigma(0), sigma_rate);
    total += dnorm(effect, Type(0), exp(log_effect_sigma(0)), true).sum();
    logit_psi += effect(group);
  }

  vector<Type> if_present(logit_psi.size());
  vector<int> found(logit_psi.size());
  if_present.setZero();
  found.setZero();
  for (int visit = 0; visit < seen.size(); visit++) {
    if_present(row_of_visit(visit)) -= log(1 + exp(seen(visit) ? -logit_p(visit) : logit_p(visit)));
    found(row_of_visit(visit)) += seen(visit);
  }
  for (int row = 0; row < found.size(); row++) {
    Type joint = logit_psi(row) + if_present(row);
    total += (found(row) ? joint : log(1 + exp(joint))) - log(1 + exp(logit_psi(row)));
  }
  return -total;
}
